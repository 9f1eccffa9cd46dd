"""The page at `/`, and the routes that only it uses."""

import base64
import hashlib
import re
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from graphrec.errors import GraphrecError
from graphrec.serving.notes import collecting
from graphrec.serving.request import ListRequest
from graphrec.web import requests
from graphrec.web.answers import Answers, JsonRows
from graphrec.web.live import Live

_MATCHES, _HISTORY = 10, 100


def routes(live: Live, answers: Answers) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    html = files("graphrec.web").joinpath("page.html").read_text("utf-8")
    headers = {"Content-Security-Policy": _policy(html), "X-Content-Type-Options": "nosniff"}

    def titled(rows: JsonRows) -> JsonRows:
        titles = live.snapshot.recommender.titles
        for row in rows:
            row["title"] = titles.get(row["item"], "")
            row["reason_title"] = titles.get(row.get("reason_item", ""), "")
        return rows

    @router.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers=headers)

    @router.get("/page/search")
    async def search(text: Annotated[str, Query(max_length=256)] = "") -> Any:
        recommender = live.snapshot.recommender
        users = _matching(text.strip(), [*recommender.users.everyone(), *live.new_users], {})
        users = [user for user in users if not live.is_erased(user)]
        items = _matching(text.strip(), recommender.catalogue.items.tolist(), recommender.titles)
        return {"users": users, "items": titled([{"item": item} for item in items])}

    @router.get("/page/user")
    async def user(id: Annotated[requests.IdText, Query()]) -> Any:
        with collecting():
            rows = await answers.recommend([id], ListRequest(reasons=True))
        history = _history(live, id)
        return {"events": len(history), "history": titled(history[:_HISTORY]), "list": titled(rows)}

    @router.get("/page/item")
    async def item(id: Annotated[requests.IdText, Query()]) -> Any:
        recommender = live.snapshot.recommender
        number = recommender.catalogue.find(id)
        cells = recommender.table.row(number) if recommender.table else {}
        rows: JsonRows = []
        with collecting(), suppress(GraphrecError):  # the model relates no items
            rows = answers.similar(id, ListRequest())
        return titled([{"item": id}])[0] | {"features": cells, "list": titled(rows)}

    return router


def _policy(html: str) -> str:
    """Allow the page's own script and style, and requests to this server, and nothing else."""
    allowed = ["default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'"]
    for kind, code in re.findall(r"<(script|style)>(.*?)</\1>", html, re.S):
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        allowed.append(f"{kind}-src 'sha256-{digest}'")
    return "; ".join(allowed)


def _matching(text: str, ids: list[str], titles: dict[str, str]) -> list[str]:
    folded = text.casefold()
    alike = (i for i in ids if folded in i.casefold() or folded in titles.get(i, "").casefold())
    return list(dict.fromkeys(chain([text] if text in ids else [], islice(alike, _MATCHES))))


def _history(live: Live, user: str) -> JsonRows:
    """List a user's events, the latest first."""
    recommender, seen = live.snapshot.recommender, live.snapshot.contents.seen
    events: list[tuple[int, int | None]] = []
    if not live.is_erased(user) and (place := recommender.users.place_of(user)) >= 0:
        own = seen.select(seen.all_kinds.positive & (seen.user == place))
        times = [None] * len(own) if own.time is None else own.time.tolist()
        events = sorted(zip(own.item.tolist(), times, strict=True), key=lambda event: event[1] or 0)
    events += [(event.item, event.time) for event in live.events_of(user) if not event.rejects]
    return [
        {"item": recommender.catalogue.items[item], "time": time and f"{pd.Timestamp(time):%F %R}"}
        for item, time in reversed(events)
    ]
