"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

import torch
from fastapi import APIRouter, Body, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST

import graphrec
from graphrec.errors import GraphrecError, StoreDown
from graphrec.serving.catalogue import UnknownId
from graphrec.serving.notes import collecting, some_of
from graphrec.store.posted import PostedItems, newer_cells
from graphrec.web import page, requests
from graphrec.web.answers import Answers
from graphrec.web.gate import Gate
from graphrec.web.live import Live
from graphrec.web.metrics import Metrics

_LONGEST_WARNING = 1000
_NO_DOCS: Any = {"docs_url": None, "redoc_url": None}  # these pages load scripts from elsewhere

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

    app = FastAPI(title="graphrec", version=graphrec.__version__, lifespan=lifespan, **_NO_DOCS)
    answers, metrics = Answers(live), Metrics()
    app.add_middleware(Gate, key=key, on_loopback=on_loopback)
    app.add_middleware(metrics.middleware)
    app.add_exception_handler(GraphrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    # With several workers, each answer first takes in what the others have acknowledged.
    first = [Depends(live.catch_up_if_rung)] if live.bell else []
    app.include_router(_reading(answers), dependencies=first)
    app.include_router(page.routes(live, answers), dependencies=first)
    _add_writing(app, live, metrics)
    _add_watching(app, live, metrics)
    return app


def _reading(answers: Answers) -> APIRouter:
    router = APIRouter()

    @router.get("/recommend")
    async def recommend(asked: Annotated[requests.Recommend, Query()]) -> Response:
        """List the best items for a user, for a history, or for a user with a basket."""
        users, request = requests.users_of(asked), requests.list_request(asked, "recommend")
        with collecting() as warnings:
            return _json(await answers.recommend(users, request), warnings)

    @router.post("/recommend")
    async def recommend_for_many(asked: requests.RecommendForMany) -> Response:
        """The same, with `users` for several."""
        return await recommend(asked)

    @router.get("/similar")
    async def similar(asked: Annotated[requests.Similar, Query()]) -> Response:
        """List the items that are most like one."""
        request = requests.list_request(asked, "similar")
        with collecting() as warnings:
            return _json(answers.similar(asked.item, request), warnings)

    @router.get("/explain")
    async def explain(asked: Annotated[requests.Explain, Query()]) -> Response:
        """Split an item's score among the items that a user has."""
        with collecting():
            return _json(answers.explain(asked.user, asked.item))

    return router


def _add_writing(app: FastAPI, live: Live, metrics: Metrics) -> None:
    @app.post("/events")
    async def post_events(events: EventsBody) -> Response:
        """Store events, all or none. They count for their users' next answers."""
        now, contents = time.time_ns(), live.snapshot.contents
        accepted = await live.add_events([event.posted(now, contents.policy) for event in events])
        metrics.events.inc(accepted)
        warnings = _warnings_of_unknown(live, [event.item for event in events])
        if contents.seen.weight is None and any(event.weight for event in events):
            warnings.append("This run was trained without weights, so they are only stored.")
        return _json({"accepted": accepted}, warnings)

    @app.post("/items")
    async def post_items(items: ItemsBody) -> Response:
        """Store new items, or new values for known ones. A null clears a posted value."""
        now, posted = time.time_ns(), PostedItems()
        for item in items:
            posted[item.item] = newer_cells(posted.get(item.item, {}), item.cells(now))
        requests.require_real_ids(posted, live.snapshot.contents.policy)
        await live.add_items(posted, now)
        return _json({"accepted": len(items)}, _warnings_of_unknown(live, list(posted)))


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
