"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any

import torch
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Receive, Scope, Send

import graphrec
from graphrec.core.ids import twin_of
from graphrec.data.intake import IntakePolicy
from graphrec.errors import GraphrecError, StoreDown, UsageError, option, spelling_options
from graphrec.serving.catalogue import UnknownId
from graphrec.serving.notes import collecting
from graphrec.store.posted import PostedEvent, PostedItems, newer_cells
from graphrec.web import answers, page, requests
from graphrec.web.gate import Gate
from graphrec.web.live import Live
from graphrec.web.metrics import Measuring, Metrics

_LONGEST_WARNING = 1000

Events = Annotated[list[requests.NewEvent], Body(max_length=requests.MOST_EVENTS)]
Items = Annotated[list[requests.NewItem], Body(max_length=requests.MOST_ITEMS)]


def make_app(live: Live, key: str = "", on_loopback: bool = True) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # a list is too little work to share
        await live.catch_up()
        await live.try_writing()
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
    metrics = Metrics()
    if live.sources.bell:
        app.add_middleware(_Heeding, live=live)
    app.add_middleware(Gate, key=key, on_loopback=on_loopback)
    app.add_middleware(Measuring, metrics=metrics)
    app.add_exception_handler(GraphrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    _add_reading(app, live)
    _add_writing(app, live, metrics)
    _add_watching(app, live, metrics)
    app.include_router(page.routes(live))
    return app


class _Heeding:
    """With several workers, each answer first takes in what the others have acknowledged."""

    def __init__(self, app: ASGIApp, live: Live) -> None:
        self.app, self.live = app, live

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in ("/events", "/health", "/metrics"):
            await self.live.heed_other_workers()
        await self.app(scope, receive, send)


def _add_reading(app: FastAPI, live: Live) -> None:
    @app.get("/recommend")
    async def recommend(asked: Annotated[requests.Recommend, Query()]) -> Response:
        """List the best items for a user, for a history, or for a user with a basket."""
        with collecting() as warnings:
            with _in_our_words():
                lists = answers.Lists(live, asked)
            return _json(await lists.of(asked.user), warnings)

    @app.post("/recommend")
    async def recommend_for_many(asked: requests.RecommendForMany) -> Response:
        """The same, with `users` for several."""
        with collecting() as warnings:
            with _in_our_words():
                lists, rows = answers.Lists(live, asked), answers.Rows()
            for user in asked.everyone:
                rows += await lists.of(user)
                await asyncio.sleep(0)  # other requests get their turn
            return _json(rows, warnings)

    @app.get("/similar")
    async def similar(asked: Annotated[requests.Similar, Query()]) -> Response:
        """List the items that are most like one."""
        with collecting() as warnings, _in_our_words():
            return _json(answers.similar(live, asked), warnings)

    @app.get("/explain")
    async def explain(asked: Annotated[requests.Explain, Query()]) -> Response:
        """Split an item's score among the items that a user has."""
        with collecting():
            return _json(answers.explanation(live, asked))


def _add_writing(app: FastAPI, live: Live, metrics: Metrics) -> None:
    @app.post("/events")
    async def post_events(events: Events) -> Response:
        """Store events, all or none. They count for their users' next answers."""
        now, contents = time.time_ns(), live.shelf.contents
        posted = [_with_meaning(event.posted(now), contents.policy) for event in events]
        new = [
            event.keyed()
            for event in posted
            if event.time > contents.erasures.instant(event.user)
            if not contents.absorbed.has(event.key_from_id())  # the store may have lost it since
        ]

        def are_read(stored: int) -> bool:
            learned = live.shelf.contents.absorbed
            return sum(e.key in live.feed.keys or learned.has(e.key) for e in new) >= stored

        accepted = await live.write(lambda: live.feed.store.add_events(new), are_read)
        metrics.events.inc(accepted)
        warnings = _of_unknown(live, [event.item for event in posted])
        if contents.seen.weight is None and any(event.weight for event in posted):
            warnings.append("This run was trained without weights, so they are only stored.")
        return _json({"accepted": accepted}, warnings)

    @app.post("/items")
    async def post_items(items: Items) -> Response:
        """Store new items, or new values for known ones. A null clears a posted value."""
        now, posted = time.time_ns(), PostedItems()
        for item in items:
            posted[item.item] = newer_cells(posted.get(item.item, {}), item.cells(now))

        def are_read(_: None) -> bool:
            cells = (live.feed.items.get(item, {}).values() for item in posted)
            return all(any(cell.time >= now for cell in of_item) for of_item in cells)

        await live.write(lambda: live.feed.store.add_items(posted), are_read)
        return _json({"accepted": len(items)}, _of_unknown(live, list(posted)))


def _with_meaning(event: PostedEvent, policy: IntakePolicy) -> PostedEvent:
    """Refuse a kind that the run does not know, since it could mean either yes or no."""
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
        report, faults = live.shelf.contents.report, live.faults.keys()
        return _json(
            {
                "status": "degraded" if faults else "ok",
                "run": live.shelf.stamp,
                "model": report["model"],
                "updates": report.get("update", {}).get("number", 0),
                "store": "down" if faults & {"reading", "writing"} else "up",
                "folder": "unreadable" if "run" in faults else "ok",
                "items": "unreadable" if "items" in faults else "ok",
            }
        )

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Give the counts and the times of requests, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _of_unknown(live: Live, items: list[str]) -> list[str]:
    known = live.shelf.recommender.catalogue.item_numbers
    unknown = [
        repr(item)
        for item in dict.fromkeys(items)
        if known.keys().isdisjoint((item, twin_of(item)))
    ]
    return [f"Stored, but not offered by this run: {', '.join(unknown[:3])}."] if unknown else []


@contextmanager
def _in_our_words() -> Iterator[None]:
    """Messages name parameters, and not the flags of the command that started the server."""
    started = {"items": "the server's `items`, when you start it"}
    with spelling_options(lambda name, _: started.get(name, f"`{name}`")):
        yield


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
