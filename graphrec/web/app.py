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
from graphrec.runs.outcomes import Period, outcomes_in
from graphrec.serving.catalogue import UnknownId
from graphrec.serving.notes import collecting, some_of
from graphrec.store.posted import PostedItems, newer_cells
from graphrec.web import page, requests
from graphrec.web.answers import Answers
from graphrec.web.arms import Arms
from graphrec.web.gate import Gate
from graphrec.web.live import Live
from graphrec.web.metrics import Metrics
from graphrec.web.recorder import ListRecorder

_LONGEST_WARNING = 1000
_NO_DOCS: Any = {"docs_url": None, "redoc_url": None}  # these pages load scripts from elsewhere

EventsBody = Annotated[list[requests.NewEvent], Body(max_length=requests.MOST_EVENTS)]
ItemsBody = Annotated[list[requests.NewItem], Body(max_length=requests.MOST_ITEMS)]


def make_app(arms: Arms, key: str = "", on_loopback: bool = True) -> FastAPI:
    recorder = ListRecorder(arms)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # a list is too little work to share
        for live in arms.lives:
            await live.catch_up()
            await live.probe()
        keeping_up = [asyncio.create_task(each.keep_up()) for each in arms.lives]
        keeping_up.append(asyncio.create_task(recorder.keep_up()))
        yield
        for task in keeping_up:
            task.cancel()
        await recorder.close()
        arms.close()
        torch.set_num_threads(threads)

    app = FastAPI(title="graphrec", version=graphrec.__version__, lifespan=lifespan, **_NO_DOCS)
    answers, metrics = Answers(arms, recorder), Metrics()
    app.add_middleware(Gate, key=key, on_loopback=on_loopback)
    app.add_middleware(metrics.middleware)
    app.add_exception_handler(GraphrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)
    # With several workers, each answer first takes in what the others have acknowledged.
    first = [Depends(live.catch_up_if_rung) for live in arms.lives if live.bell]
    app.include_router(_reading(arms, answers, recorder), dependencies=first)
    app.include_router(page.routes(arms, answers), dependencies=first)
    _add_writing(app, arms, metrics, recorder)
    _add_watching(app, arms, metrics, recorder)
    return app


def _reading(arms: Arms, answers: Answers, recorder: ListRecorder) -> APIRouter:
    router = APIRouter()

    @router.get("/recommend")
    async def recommend(asked: Annotated[requests.Recommend, Query()]) -> Response:
        """List the best items for a user, a history, both, or a visitor with neither."""
        users, request = requests.users_of(asked), requests.list_request(asked, "recommend")
        shown_since = requests.shown_since(asked, arms.records_lists)
        with collecting() as warnings:
            lists = await answers.recommend(users, request, shown_since)
        if asked.surface and not arms.records_lists:
            warnings.append("This server records no lists, so `surface` does nothing.")
        if asked.skip_shown and users == [None]:
            warnings.append("No user is given, so `skip_shown` does nothing.")

        for user, arm, rows in lists if arms.records_lists else ():
            recorder.record(user, [row["item"] for row in rows], asked.surface, arm)
        response = _json([row for each in lists for row in each.rows], warnings)
        if arms.against and lists:
            names = [each.arm for each in lists]
            response.headers["Graphrec-Arm"] = ",".join(names if len({*names}) > 1 else names[:1])
        return response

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
        request = requests.list_request(asked, "explain")
        with collecting():
            return _json(answers.explain(asked.user, asked.item, request))

    return router


def _add_writing(app: FastAPI, arms: Arms, metrics: Metrics, recorder: ListRecorder) -> None:
    live = arms.main

    @app.post("/events")
    async def post_events(events: EventsBody) -> Response:
        """Store events, all or none. They count for their users' next answers."""
        now, contents = time.time_ns(), live.snapshot.contents
        accepted = await live.add_events([event.posted(now, contents.policy) for event in events])
        await arms.share_posts()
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
        await arms.share_posts()
        return _json({"accepted": len(items)}, _warnings_of_unknown(live, list(posted)))

    @app.post("/merge")
    async def merge(asked: requests.NewMerge) -> Response:
        """Give a guest's events so far to the customer who has logged in."""
        requests.require_real_ids([asked.guest, asked.customer], live.snapshot.contents.policy)
        await recorder.flush()  # so that the guest's latest lists move too
        merged = await live.merge(asked.guest, asked.customer)
        await arms.share_posts()
        return _json({"merged": merged})


def _add_watching(app: FastAPI, arms: Arms, metrics: Metrics, recorder: ListRecorder) -> None:
    one_report_at_a_time = asyncio.Lock()

    @app.get("/health")
    async def health() -> Response:
        """Tell which run is served, and what is failing. The server's log has the causes."""
        return _json(arms.health())

    @app.get("/outcomes")
    async def outcomes(asked: Annotated[requests.Outcomes, Query()], request: Request) -> Response:
        """Tell what followed the recorded lists, and which arm of a split test is ahead."""
        with requests.spelling_parameters():
            period = Period.checked(asked.since, asked.window)
        async with one_report_at_a_time:
            if await request.is_disconnected():  # as after each reload of a slow page
                return Response(status_code=408)
            if "reading" in arms.main.faults:
                raise StoreDown(arms.main.faults["reading"])
            await recorder.flush()
            return _json(await asyncio.to_thread(outcomes_in, arms.main.feed.store, period))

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
