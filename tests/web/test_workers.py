"""Several workers, as real processes."""

import socket
from contextlib import suppress

import psutil
import pytest

from servers import command, until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.usefixtures("run")
def test_workers_free_the_port_when_their_parent_is_killed():
    with command("run", "--workers", "2") as (parent, client):
        until(lambda: is_listening(client.port))
        assert client.items(user="u1")
        workers = psutil.Process(parent.pid).children()
        parent.kill()  # and nobody waits for it, so it stays a zombie
        try:
            until(lambda: not is_listening(client.port))
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
