"""Clients that stall, before a small application on loopback."""

import asyncio
import select
import socket
import threading

import pytest
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from graphrec.web import connections

PATIENCE = 0.3
GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n"


async def echo(scope, receive, send):
    try:
        body = await Request(scope, receive).body()
    except ClientDisconnect:
        return
    if scope["path"] == "/slow":
        await asyncio.sleep(2 * PATIENCE)
    await Response(body)(scope, receive, send)


@pytest.fixture(scope="module")
def connect():
    config = uvicorn.Config(echo, http=connections.TimedProtocol, lifespan="off", log_config=None)
    config.timeout_keep_alive = 600
    server = uvicorn.Server(config)
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(connections, "PATIENCE", PATIENCE)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield lambda: socket.create_connection(listener.getsockname(), timeout=30)
        server.should_exit = True
        thread.join()


def drip(client, data):
    """Send a byte at a time until the server answers or hangs up. Return how many were sent."""
    for count, byte in enumerate(data, 1):
        client.send(bytes([byte]))
        if select.select([client], [], [], PATIENCE / 10)[0]:
            return count
    return len(data)


@pytest.mark.parametrize(
    ("sent", "answers"),
    [(b"", 0), (GET[:20], 0), (POST + b"half", 0), (GET + GET[:20], 1), (GET + POST, 1)],
)
def test_a_stalled_connection_is_closed(connect, sent, answers):
    with connect() as client:
        client.sendall(sent)
        assert client.makefile("rb").read().count(b"200 OK") == answers


def test_headers_that_trickle_in_gain_no_time(connect):
    endless = GET[:-2] + b"X-Long: " + b"x" * 1000
    with connect() as client:
        assert drip(client, endless) < len(endless)


def test_a_slow_body_and_a_slow_answer_are_waited_for(connect):
    with connect() as client:
        client.sendall(POST.replace(b" / ", b" /slow "))
        drip(client, b"x" * 20)
        assert client.makefile("rb").read().endswith(b"x" * 20)
