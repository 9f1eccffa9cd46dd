"""What a request must pass before a route sees it: its host, its origin, its key and its size."""

import ipaddress
import secrets
from collections import Counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphrec.web.requests import MOST_BYTES, REPEATABLE

_OPEN = ("/", "/health")
_PROXY_HEADERS = ("forwarded", "x-real-ip", "via")  # and any that starts with x-forwarded
_LONGEST_QUERY = 60_000
_TOO_LARGE = 413, f"A body may have at most {MOST_BYTES:,} bytes. Send it in parts."


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    """Middleware that refuses requests which are unauthorised, too large or of the wrong form.

    With a key, that alone decides who may ask. Without one, only this machine's own programs may:
    it refuses what a proxy passes on, and what a web page in the user's browser could send.
    """

    def __init__(self, app: ASGIApp, key: str, on_loopback: bool) -> None:
        self.app, self.key, self.on_loopback = app, key.encode(), on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, cause = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"detail": cause}, status, headers)(scope, receive, send)
            return
        size = 0

        async def limited() -> Message:  # a body that comes in chunks states no length
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(*_TOO_LARGE)
            return message

        await self.app(scope, limited, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, posts = Headers(scope=scope), scope["method"] == "POST"
        guarded = scope["path"] not in _OPEN
        if not self.key and (cause := self._stranger(headers, posts, guarded)):
            return 403, f"{cause} To serve others, set GRAPHREC_API_KEY, and send that key."
        if self.key and guarded and not self._has_the_key(headers):
            return 401, "Give the server's key in the header 'Authorization: Bearer KEY'."
        if len(scope["query_string"]) > _LONGEST_QUERY:
            return 414, f"A query may have at most {_LONGEST_QUERY:,} bytes. Use POST instead."
        if not posts:
            given = Counter(name for name, _ in QueryParams(scope["query_string"]).multi_items())
            twice = [name for name, count in given.items() if count > 1 and name not in REPEATABLE]
            return (422, f"{twice[0]!r} takes one value.") if twice else None
        if scope["query_string"]:
            return 422, "A POST takes its values in the body, and none in the URL."
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            return _TOO_LARGE
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return 415, "Send JSON, with the header 'Content-Type: application/json'."
        return None

    def _stranger(self, headers: Headers, posts: bool, guarded: bool) -> str | None:
        """Say why a request is not from a program on this machine, if it is not."""
        if guarded and _is_proxied(headers):
            return "This request came through a proxy, and the server has no key."
        if self.on_loopback and not _names_loopback(headers.get("host", "")):
            return "This server answers only to the Host localhost, or a loopback address."
        if self.on_loopback and posts and _is_cross_site(headers):
            return "This server takes no posts from other sites."
        return None

    def _has_the_key(self, headers: Headers) -> bool:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(key.strip().encode("latin-1"), self.key)
        return matches and scheme.lower() == "bearer"


def _is_proxied(headers: Headers) -> bool:
    return any(name in _PROXY_HEADERS or name.startswith("x-forwarded") for name in headers)


def _names_loopback(host: str) -> bool:
    try:
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _is_cross_site(headers: Headers) -> bool:
    origin = headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != headers["host"]
    return foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
