"""Measure `serve`, into results/live.json. It needs wrk, and an idle machine.

python benchmarks/live.py load RUN          requests a second, from 8 connections to one worker
python benchmarks/live.py memory RUN        the server's memory over a million requests
python benchmarks/live.py kills RUN [URL]   20 kills during a stream of posts, to an empty store
python benchmarks/live.py lists RUN [URL]   requests a second with and without --log-lists
"""

import http.client
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import psutil

import graphrec
from graphrec.store.event_store import EventStore
from measure import record, within

SECONDS = 15
WRK_SCRIPT = """
local paths, n = {}, 0
for line in io.lines("%s") do paths[#paths + 1] = wrk.format("GET", line, {Host = "localhost"}) end
function request() n = n %% #paths + 1 return paths[n] end
function done(all, latency)
  local e = all.errors
  print(all.requests, all.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@contextmanager
def serving(
    run: str, store: str | None = None, *flags: str, checkout: Path | None = None
) -> Iterator[tuple[subprocess.Popen, int]]:
    with tempfile.TemporaryDirectory() as scratch:
        line = [sys.executable, "-m", "graphrec_cli", "serve", run, "--port", "0", "--json"]
        line += ["--events", store or f"sqlite:///{scratch}/events.db", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(line, **pipes, **within(checkout)) as server:
            try:
                told = json.loads(b"".join(server.stdout.readline() for _ in range(4)))
                yield server, int(told["url"].rpartition(":")[2])
            finally:
                server.terminate()


def post(port: int, events: list[dict]) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST", "/events", json.dumps(events), {"Content-Type": "application/json"}
        )
        assert json.load(connection.getresponse()) == {"accepted": len(events)}


def wrk(port: int, paths: list[str], connections: int = 8, seconds: int = SECONDS) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "paths").write_text("\n".join(paths))
        Path(scratch, "load.lua").write_text(WRK_SCRIPT % Path(scratch, "paths"))
        line = f"wrk -t1 -c{connections} -d{seconds} -s load.lua http://127.0.0.1:{port}"
        output = subprocess.check_output(line.split(), cwd=scratch, text=True)
    count, micros, median, p99, failed = map(float, output.splitlines()[-1].split())
    assert not failed, output
    found = {"per_second": count / micros * 1e6, "median_ms": median / 1e3, "p99_ms": p99 / 1e3}
    return {"requests": int(count)} | {name: round(value, 2) for name, value in found.items()}


def describe(folder: str) -> tuple[str, list[str], list[str]]:
    run = graphrec.load(folder)
    users, items = (list(run.graph[side].ids) for side in ("user", "item"))
    random.Random(0).shuffle(users)
    return f"{run.report['model']}, {Path(folder).name}", users, items


def asking(**values: object) -> str:
    return f"/recommend?{urlencode(values, doseq=True)}"


def load(folder: str) -> None:
    """Users come in a random order. The times of single requests are from one connection."""
    (name, users, items), draw = describe(folder), random.Random(0)
    known, fresh = [asking(user=user) for user in users[500:]], users[:500]
    with serving(folder) as (_, port):
        post(
            port, [{"user": user, "item": item} for user in fresh for item in draw.sample(items, 3)]
        )
        result = {"health": wrk(port, ["/health"]), "recommend": wrk(port, known)}
        alone = {
            "health alone": ["/health"],
            "known": known,
            "fresh": [asking(user=user) for user in fresh],
            "history": [asking(history=draw.sample(items, 10)) for _ in range(500)],
        }
        result |= {kind: wrk(port, paths, 1, 5) for kind, paths in alone.items()}
    record("live", f"load, {name}", result)
    print(name, result)


def lists(folder: str, url: str | None = None) -> None:
    """Servers with and without recording take short turns, which evens out the machine's drift."""
    (name, users, _), plain, recording = describe(folder), [], []
    with tempfile.TemporaryDirectory() as scratch:
        url = url or f"sqlite:///{scratch}/events.db"
        with serving(folder, url) as (_, one), serving(folder, url, "--log-lists") as (_, other):
            for _ in range(10):
                plain.append(wrk(one, [asking(user=user) for user in users], seconds=3))
                recording.append(wrk(other, [asking(user=u, surface="home") for u in users], 8, 3))
                time.sleep(0.5)  # for its last write
        stored = graphrec.outcomes(folder, events=url)["arms"]["a"]["lists"]
    assert stored >= sum(turn["requests"] for turn in recording)
    turns = {"plain": plain, "recording": recording}
    result = {kind: statistics.median(t["per_second"] for t in of) for kind, of in turns.items()}
    record("live", f"lists, {name}, {url.partition(':')[0]}", result)
    print(result)


def memory(folder: str) -> None:
    """A tenth of the requests each are for unknown users, and for histories."""
    (name, users, items), draw, sizes, count = describe(folder), random.Random(0), {}, 0
    with serving(folder) as (server, port):
        while count < 1_050_000:
            paths = [asking(user=user) for user in draw.choices(users, k=40_000)]
            paths += [asking(user=f"new {count + n}") for n in range(5000)]
            paths += [asking(history=draw.sample(items, 5)) for _ in range(5000)]
            count += wrk(port, draw.sample(paths, len(paths)), seconds=30)["requests"]
            sizes[count] = round(psutil.Process(server.pid).memory_info().rss / 1e6, 1)
            print(count, sizes[count], flush=True)
    record("live", f"memory, {name}", {"mb_after_requests": sizes})


def kills(folder: str, url: str | None = None, times: int = 20) -> None:
    acknowledged, ids = set(), map(str, itertools.count())

    def stream(port: int) -> None:
        with suppress(OSError, http.client.HTTPException):
            for each in ids:
                post(port, [{"user": f"user {each}", "item": "any", "id": each}])
                acknowledged.add(each)

    with tempfile.TemporaryDirectory() as scratch:
        url = url or f"sqlite:///{scratch}/events.db"
        for number in range(times):
            with serving(folder, url) as (server, port):
                streams = [threading.Thread(target=stream, args=(port,)) for _ in range(8)]
                [each.start() for each in streams]
                time.sleep(random.Random(number).uniform(0.5, 1.5))
                server.kill()
                [each.join() for each in streams]
        with closing(EventStore(url)) as store:
            stored = {event.id for _, event in store.events(0, store.state().last)}
    result = {"kills": times, "acknowledged": len(acknowledged), "lost": len(acknowledged - stored)}
    record("live", f"kills, {url.partition(':')[0]}", result)
    print(result)


if __name__ == "__main__":
    commands = {"load": load, "memory": memory, "kills": kills, "lists": lists}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
