"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

import torch
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Receive, Scope, Send

import graphrec
from graphrec.data.intake import IntakePolicy
from graphrec.errors import GraphrecError, StoreDown, UsageError, option
from graphrec.serving.catalogue import UnknownId
from graphrec.serving.notes import collecting, some_of
from graphrec.store.posted import PostedEvent, PostedItems, newer_cells
from graphrec.web import page, requests
from graphrec.web.answers import Answers
from graphrec.web.gate import Gate
from graphrec.web.live import Live
from graphrec.web.metrics import Metrics, MetricsMiddleware

_LONGEST_WARNING = 1000

EventsBody = Annotated[list[requests.NewEvent], Body(max_length=requests.MOST_EVENTS)]
ItemsBody = Annotated[list[requests.NewItem], Body(max_length=requests.MOST_ITEMS)]


def make_app(live: Live, key: str = "", on_loopback: bool = True) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # a list is too little work to share
        await live.catch_up()
        await live.probe()
        keeping_up = asyncio.create_task(live.keep_up())
        yield
        keeping_up.cancel()
        live.close()
        torch.set_num_threads(threads)

    # FastAPI's pages of documentation would load their scripts from elsewhere.
    app = FastAPI(
        title="graphrec",
        version=graphrec.__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    answers, metrics = Answers(live), Metrics()
    if live.bell:
        app.add_middleware(_CatchingUp, live=live)
    app.add_middleware(Gate, key=key, on_loopback=on_loopback)
    app.add_middleware(MetricsMiddleware, metrics=metrics)
    app.add_exception_handler(GraphrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    _add_reading(app, answers)
    _add_writing(app, live, metrics)
    _add_watching(app, live, metrics)
    app.include_router(page.routes(live, answers))
    return app


class _CatchingUp:
    """With several workers, each answer first takes in what the others have acknowledged."""

    def __init__(self, app: ASGIApp, live: Live) -> None:
        self.app, self.live = app, live

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in ("/events", "/health", "/metrics"):
            await self.live.catch_up_if_rung()
        await self.app(scope, receive, send)


def _add_reading(app: FastAPI, answers: Answers) -> None:
    @app.get("/recommend")
    async def recommend(asked: Annotated[requests.Recommend, Query()]) -> Response:
        """List the best items for a user, for a history, or for a user with a basket."""
        with collecting() as warnings:
            request = asked.list_request()
            return _json(await answers.recommend(asked.users_for(request), request), warnings)

    @app.post("/recommend")
    async def recommend_for_many(asked: requests.RecommendForMany) -> Response:
        """The same, with `users` for several."""
        return await recommend(asked)

    @app.get("/similar")
    async def similar(asked: Annotated[requests.Similar, Query()]) -> Response:
        """List the items that are most like one."""
        with collecting() as warnings:
            return _json(answers.similar(asked.item, asked.list_request()), warnings)

    @app.get("/explain")
    async def explain(asked: Annotated[requests.Explain, Query()]) -> Response:
        """Split an item's score among the items that a user has."""
        with collecting():
            return _json(answers.explain(asked.user, asked.item))


def _add_writing(app: FastAPI, live: Live, metrics: Metrics) -> None:
    @app.post("/events")
    async def post_events(events: EventsBody) -> Response:
        """Store events, all or none. They count for their users' next answers."""
        now, contents = time.time_ns(), live.snapshot.contents
        posted = [_checked(event.posted(now), contents.policy) for event in events]
        new = [
            event.keyed()
            for event in posted
            if event.time > contents.erasures.instant(event.user)
            if not contents.absorbed.has(event.key_from_id())  # the store may have lost it since
        ]

        def are_read(stored: int) -> bool:
            learned = live.snapshot.contents.absorbed
            return sum(e.key in live.feed.keys or learned.has(e.key) for e in new) >= stored

        accepted = await live.write(lambda: live.feed.store.add_events(new), are_read)
        metrics.events.inc(accepted)
        warnings = _warnings_of_unknown(live, [event.item for event in posted])
        if contents.seen.weight is None and any(event.weight for event in posted):
            warnings.append("This run was trained without weights, so they are only stored.")
        return _json({"accepted": accepted}, warnings)

    @app.post("/items")
    async def post_items(items: ItemsBody) -> Response:
        """Store new items, or new values for known ones. A null clears a posted value."""
        now, posted = time.time_ns(), PostedItems()
        for item in items:
            posted[item.item] = newer_cells(posted.get(item.item, {}), item.cells(now))

        def are_read(_: None) -> bool:
            cells = (live.feed.items.get(item, {}).values() for item in posted)
            return all(any(cell.time >= now for cell in of_item) for of_item in cells)

        await live.write(lambda: live.feed.store.add_items(posted), are_read)
        return _json({"accepted": len(items)}, _warnings_of_unknown(live, list(posted)))


def _checked(event: PostedEvent, policy: IntakePolicy) -> PostedEvent:
    """Refuse a missing id, and an unknown kind, which could mean either yes or no."""
    for text in {event.user, event.item}.intersection(policy.options.missing):
        raise UsageError(f"To this run, {text!r} stands for a missing id. Give the real one.")
    kind = (event.event or "").casefold()
    if not policy.knows(kind):
        known = ", ".join(map(repr, sorted(policy.known_kinds)))
        raise UsageError(
            f"This run knows no events of the kind {event.event!r}, only {known}. Leave `event` "
            "out for an ordinary interaction, or declare the kind in an update or a training, "
            f"with {option('event_weight', 'KIND=1')} or {option('reject', 'KIND')}."
        )
    return event._replace(rejects=kind in policy.options.rejecting_kinds)


def _add_watching(app: FastAPI, live: Live, metrics: Metrics) -> None:
    @app.get("/health")
    async def health() -> Response:
        """Tell which run is served, and what is failing. The server's log has the causes."""
        record, faults = live.snapshot.contents.record, live.faults.keys()
        return _json(
            {
                "status": "degraded" if faults else "ok",
                "run": live.snapshot.stamp,
                "model": record.model,
                "updates": record.update.number,
                "store": "down" if faults & {"reading", "writing"} else "up",
                "folder": "unreadable" if "run" in faults else "ok",
                "items": "unreadable" if "items" in faults else "ok",
            }
        )

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Give the counts and the times of requests, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _warnings_of_unknown(live: Live, items: list[str]) -> list[str]:
    known = live.snapshot.recommender.catalogue.numbers
    unknown = [item for item in dict.fromkeys(items) if item not in known]
    return [f"Stored, but not offered by this run: {some_of(unknown)}."] if unknown else []


def _json(value: Any, warnings: Sequence[str] = (), status: int = 200) -> Response:
    headers = None
    if warnings:
        text = " ".join(warnings).encode("unicode_escape")[:_LONGEST_WARNING]
        headers = {"Graphrec-Warning": text.decode().replace("\x7f", "").strip()}
    return Response(json.dumps(value), status, headers, "application/json")


async def _refuse(_: Request, error: Exception) -> Response:
    cause = str(error)
    if isinstance(error, RequestValidationError):
        faults = (
            f"{'.'.join(str(part)[:50] for part in fault['loc'])}: {fault['msg']}"
            for fault in error.errors()[:5]
        )
        cause = "; ".join(faults).replace("Value error, ", "")
    status = 503 if isinstance(error, StoreDown) else 404 if isinstance(error, UnknownId) else 422
    return _json({"detail": cause}, status=status)
