"""Servers on loopback, in a thread of this process or as the real command, and a client."""

import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import uvicorn

from graphrec.web.app import make_app
from graphrec.web.arms import Arms
from graphrec.web.watcher import ServerOptions

JSON = {"Content-Type": "application/json"}


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            text = reply.read().decode()
        value = json.loads(text) if "json" in reply.headers["Content-Type"] else text
        return SimpleNamespace(status=reply.status, headers=reply.headers, value=value)

    def get(self, path, **values):
        return _accepted(self.send("GET", f"{path}?{urlencode(values, doseq=True)}"))

    def post(self, path, value):
        return _accepted(self.send("POST", path, json.dumps(value), JSON))

    def items(self, **values):
        return [row["item"] for row in self.get("/recommend", **values)]


def _accepted(reply):
    assert reply.status == 200, reply.value
    return reply.value


def until(condition):
    """Wait for what must come. The limit is only there to end a test that would hang."""
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def serving(run="run", events=None, items=None, key="", on_loopback=True, **options):
    arms = Arms(ServerOptions(str(run), events=events, items=items, **options))
    config = uvicorn.Config(make_app(arms, key, on_loopback), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(*words, **environment):
    """Run `graphrec serve`, and yield its process and a client."""
    line = [sys.executable, "-m", "graphrec_cli", "serve", *words, "--port", "0", "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            told = json.loads(b"".join(process.stdout.readline() for _ in range(4)))
            yield process, Client(int(told["url"].rpartition(":")[2]))
        finally:
            process.terminate()
