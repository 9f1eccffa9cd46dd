"""The page at `/`, and the routes that only it uses."""

import base64
import hashlib
import re
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from typing import Annotated, Any

import pandas as pd
import torch
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from graphrec.errors import GraphrecError
from graphrec.serving.notes import collecting
from graphrec.web import answers, requests
from graphrec.web.live import Live

_MATCHES, _HISTORY = 10, 100

Text = Annotated[str, Query(max_length=256)]


def routes(live: Live) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    html = files("graphrec.web").joinpath("page.html").read_text("utf-8")
    headers = {"Content-Security-Policy": _policy(html), "X-Content-Type-Options": "nosniff"}

    def titled(rows: answers.Rows) -> answers.Rows:
        title = live.shelf.titles.get
        return [
            row
            | {
                "title": title(row["item"], ""),
                "reason_title": title(row.get("reason_item", ""), ""),
            }
            for row in rows
        ]

    @router.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers=headers)

    @router.get("/page/search")
    async def search(text: Text = "") -> Any:
        catalogue, titles = live.shelf.recommender.catalogue, live.shelf.titles
        users = _matching(text.strip(), [*catalogue.everyone(), *live.new_users], {})
        users = [user for user in users if not live.is_erased(user)]
        items = _matching(text.strip(), catalogue.items.tolist(), titles)
        return {"users": users, "items": titled([{"item": item} for item in items])}

    @router.get("/page/user")
    async def user(id: Annotated[requests.Id, Query()]) -> Any:
        with collecting():
            rows = await answers.Lists(live, requests.Recommend(user=id, reasons=True)).of(id)
        history = _history(live, id)
        return {"events": len(history), "history": titled(history[:_HISTORY]), "list": titled(rows)}

    @router.get("/page/item")
    async def item(id: Annotated[requests.Id, Query()]) -> Any:
        number, table = live.shelf.recommender.catalogue.find("item", id), live.shelf.table
        cells = {} if table is None else table.frame.iloc[number].dropna().to_dict()
        rows: answers.Rows = []
        with suppress(GraphrecError):  # the model relates no items
            rows = answers.similar(live, requests.Similar(item=id))
        return titled([{"item": id}])[0] | {"features": cells, "list": titled(rows)}

    return router


def _policy(html: str) -> str:
    """Allow the page's own script and style, and requests to this server, and nothing else."""
    allowed = [
        "default-src 'none'",
        "connect-src 'self'",
        "img-src data:",
        "frame-ancestors 'none'",
    ]
    for kind, code in re.findall(r"<(script|style)>(.*?)</\1>", html, re.S):
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        allowed.append(f"{kind}-src 'sha256-{digest}'")
    return "; ".join(allowed)


def _matching(text: str, ids: list[str], titles: dict[str, str]) -> list[str]:
    folded = text.casefold()
    alike = (i for i in ids if folded in i.casefold() or folded in titles.get(i, "").casefold())
    return list(dict.fromkeys(chain([text] if text in ids else [], islice(alike, _MATCHES))))


def _history(live: Live, user: str) -> answers.Rows:
    """List a user's events, the latest first."""
    recommender, seen = live.shelf.recommender, live.shelf.contents.seen
    number = -2 if live.is_erased(user) else recommender.catalogue.user_numbers.get(user, -2)
    own = seen.select(seen.positive & (seen.user == number))
    order = torch.arange(len(own)) if own.time is None else own.time.argsort(stable=True)
    times = [None] * len(own) if own.time is None else own.time[order].tolist()
    posted = [event[:2] for event in live.events_of(user) if not event.rejects]
    return [
        {"item": recommender.catalogue.items[item], "time": time and f"{pd.Timestamp(time):%F %R}"}
        for item, time in reversed([*zip(own.item[order].tolist(), times, strict=True), *posted])
    ]
