"""The page at `/`, and the routes that only it uses."""

import asyncio
import base64
import hashlib
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from graphrec.errors import GraphrecError
from graphrec.serving.notes import collecting
from graphrec.serving.request import ListRequest
from graphrec.web import browsing, requests
from graphrec.web.answers import Answers, JsonRows
from graphrec.web.arms import Arms

_FIRST_MATCHES, _ROWS = 10, 50

Id = Annotated[requests.IdText, Query()]
Offset = Annotated[int, Query(ge=0)]


def routes(arms: Arms, answers: Answers) -> APIRouter:
    router, live = APIRouter(include_in_schema=False), arms.main
    html, policy = _assembled()
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}

    def titled(rows: JsonRows) -> JsonRows:
        titles = live.snapshot.recommender.titles
        for row in rows:
            row["title"] = titles.get(row["item"], "")
            row["reason_title"] = titles.get(row.get("reason_item", ""), "")
        return rows

    def with_run(**view: Any) -> dict[str, Any]:
        """Every view names the run and its last update."""
        record = live.snapshot.contents.record
        updated = record.update.checks[-1].date if record.update.checks else None
        name = live.feed.run.absolute().name
        return view | {"run": {"name": name, "model": record.model, "updated": updated}}

    @router.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers=headers)

    @router.get("/page/front")
    async def front() -> Any:
        record, feed = live.snapshot.contents.record, live.feed
        sizes = {name: getattr(record.dataset, name) for name in ("users", "items", "interactions")}
        store = {
            "kind": "SQLite" if isinstance(feed.store.place, Path) else "PostgreSQL",
            "unlearned": len(feed.events),
            "records_lists": arms.records_lists,
        }
        state = {"health": arms.health(), "against": arms.against, "where": live.where}
        return with_run(sizes=sizes, store=store, checks=browsing.check_series(record), **state)

    @router.get("/page/search")
    async def search(text: Annotated[str, Query(max_length=256)] = "", offset: Offset = 0) -> Any:
        users, items = await asyncio.to_thread(browsing.search, live, text.strip())
        part = slice(offset, offset + (_ROWS if offset else _FIRST_MATCHES))
        return with_run(
            users={"total": len(users), "rows": users[part]},
            items={"total": len(items), "rows": titled([{"item": item} for item in items[part]])},
        )

    @router.get("/page/history")
    async def history(id: Id, offset: Offset = 0) -> Any:
        events = browsing.history(live, id)
        rows = [browsing.described(event, live) for event in events[offset : offset + _ROWS]]
        return {"events": len(events), "history": titled(rows)}

    @router.get("/page/user")
    async def user(id: Id) -> Any:
        with collecting():
            ((_, arm, rows),) = await answers.recommend([id], ListRequest(reasons=True))
        is_fallback = any(row["fallback"] for row in rows)
        found = {"list": titled(rows), "is_fallback": is_fallback, "arm": arms.against and arm}
        return with_run(**found, **await history(id))

    @router.get("/page/item")
    async def item(id: Id) -> Any:
        recommender = live.snapshot.recommender
        number = recommender.catalogue.find(id)
        cells = recommender.table.row(number) if recommender.table else {}
        title = recommender.titles.get(recommender.catalogue.items[number], "")
        rows: JsonRows = []
        with collecting(), suppress(GraphrecError):  # the model relates no items
            rows = answers.similar(id, ListRequest())
        return with_run(title=title, features=cells, list=titled(rows))

    return router


def _assembled() -> tuple[str, str]:
    """Put the style and the script into the page. Its policy allows those, and requests to here."""
    folder = files("graphrec.web").joinpath("static")
    html = folder.joinpath("page.html").read_text("utf-8")
    allowed = ["default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'"]
    for tag, name in (("style", "page.css"), ("script", "page.js")):
        code = folder.joinpath(name).read_text("utf-8")
        html = html.replace(f"<{tag}>", f"<{tag}>{code}")
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        allowed.append(f"{tag}-src 'sha256-{digest}'")
    return html, "; ".join(allowed)
