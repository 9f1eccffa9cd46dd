"""Counts and times of requests, as Prometheus reads them."""

import os
import time
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        counter = partial(Counter, registry=self.registry)
        histogram = partial(Histogram, registry=self.registry, buckets=_SECONDS)
        self.requests = counter("graphrec_requests", "Requests answered.", ["route", "status"])
        self.seconds = histogram("graphrec_request_seconds", "Their times.", ["route"])
        self.events = counter("graphrec_events", "Events accepted.")

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        multiprocess.MultiProcessCollector(of_all_workers := CollectorRegistry())
        return generate_latest(of_all_workers)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        """Count and time each request. Labels name routes, and never what a client sent."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "path", "other")
                    self.requests.labels(route, message["status"]).inc()
                    self.seconds.labels(route).observe(time.perf_counter() - started)
                await send(message)

            await app(scope, receive, noting)

        return timed
