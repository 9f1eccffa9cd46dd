"""Several workers, as real processes. They are slow to start, so one test follows their life."""

import socket
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest

from helpers import write
from servers import command, until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.usefixtures("run")
def test_workers_share_their_state_and_end_with_their_parent():
    write("stock.csv", "item,état\ntea-1,neuf\ntea-2,usé\n".encode("cp1252"))
    flags = "--workers", "2", "--items", "stock.csv", "--encoding", "cp1252"
    with command("run", *flags) as (parent, client):
        until(lambda: is_listening(client.port))
        assert client.items(user="ann", where="état=usé") == ["tea-2"]

        for count in range(1, 21):  # whichever worker gives the next answer has the event
            client.post("/events", [{"user": "ann", "item": "tea-1"}])
            assert [client.get("/page/user", id="ann")["events"] for _ in "12"] == [count] * 2
        assert "graphrec_events_total 20.0" in client.get("/metrics")

        workers = psutil.Process(parent.pid).children()
        parent.kill()  # and nobody waits for it, so it stays a zombie
        try:
            until(lambda: not is_listening(client.port))
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
    with closing(sqlite3.connect("run.events.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM graphrec_events").fetchone() == (20,)
