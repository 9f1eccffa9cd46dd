"""`graphrec.serve`: starting the processes that answer requests."""

import gc
import json
import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.errors import GraphrecError, UsageError, installing_extra, option, require_bools
from graphrec.processes import end_with_parent
from graphrec.serving.request import ListRequest
from graphrec.settings.data import DataOptions

if TYPE_CHECKING:
    from graphrec.web.arms import Arms
    from graphrec.web.watcher import ServerOptions

logger = logging.getLogger(__name__)

KEY = "GRAPHREC_API_KEY"
_WORKER_OPTIONS = "GRAPHREC_WORKER"  # how a worker learns what to serve


def serve(
    run: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    events: str | None = None,
    items: Any = None,
    encoding: str = DataOptions.encoding,
    where: str | Iterable[str] | None = None,
    log_lists: bool = False,
    against: str | Path | None = None,
    share: float | None = None,
    device: str = "cpu",
    model: str | type | None = None,
    ready: Callable[[str], None] | None = None,
) -> None:
    """Answer HTTP requests from a saved run, until the process is interrupted.

    It follows the folder, and switches to the run that an `update` leaves there. It needs the extra
    `serve`. With `GRAPHREC_API_KEY` in the environment, requests must give that key.

    Args:
        run: A folder that `train` wrote.
        host: The address to listen on. Any but loopback needs `GRAPHREC_API_KEY`.
        port: The port. With 0, the system picks a free one.
        workers: Processes, each with its own copy of the run.
        events: The SQLAlchemy URL of the event store, in SQLite or PostgreSQL. By default it is the
            one that the run knows, or else a SQLite file beside it.
        items: The table that conditions and `max_per` look at. By default it is the run's item
            features. A file is read again when it changes.
        encoding: The encoding of that file.
        where: Conditions that every listed item must meet, besides those of its request.
        log_lists: Record the lists of `/recommend` in the event store, for `outcomes`.
        against: Another run's folder, or `"trending"`, to serve to some of the users in a split
            test. It implies `log_lists`.
        share: The share of the users who get that one, from 0 to 1. By default it is a half.
        device: Where to score: `cpu`, `cuda`, `cuda:N` or `auto`.
        model: For a run of your own model, that class or its `file.py:Class`.
        ready: Called with the server's URL, once the run is open.

    Raises:
        UsageError: If `host` is not loopback and there is no key, or a value is out of range.
        GraphrecError: If the run, the item table or the port cannot be used.
    """
    for package in ("fastapi", "uvicorn", "prometheus_client", "sqlalchemy"):
        if not find_spec(package):
            raise GraphrecError(
                f"Serving needs the package {package}. {installing_extra('serve')}."
            )
    import uvicorn

    from graphrec.web.gate import is_loopback
    from graphrec.web.watcher import ServerOptions

    if not (is_loopback(host) or _key()):
        raise UsageError(
            f"On {host!r}, others could read your users' lists and post events. Set {KEY} to a "
            f"long random text, or leave {option('host')} out."
        )
    if workers < 1 or port not in range(65_536):
        raise UsageError(f"{option('workers')} is at least 1, and {option('port')} 0 to 65535.")
    if workers > 1 and not all(isinstance(each, str | Path | None) for each in (items, model)):
        raise UsageError(f"Several workers take {option('items')} and {option('model')} as files.")
    if items is None and encoding != DataOptions.encoding:
        logger.warning("No file is read here, so %s does nothing.", option("encoding"))

    require_bools(log_lists=log_lists)
    conditions = tuple(ListRequest.checked({"where": where}, "recommend").where or ())
    url = None if events is None else str(events)
    options = ServerOptions(str(run), host, url, items, encoding, str(device), model)
    options = _with_test(replace(options, where=conditions, log_lists=log_lists), against, share)
    with _bound(host, port) as listener:
        arms, app = _open(options)
        port = listener.getsockname()[1]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if workers == 1:
            config = uvicorn.Config(app, **_uvicorn_settings())
            listener.listen(config.backlog)
            if ready:
                ready(url)
            uvicorn.Server(config).run([listener])
            return
    arms.close()  # it has shown that the workers can start
    del arms, app
    if ready:
        ready(url)
    _run_workers(options, port, workers)


def _with_test(
    options: "ServerOptions", against: str | Path | None, share: float | None
) -> "ServerOptions":
    """Check the options of a split test, and add them."""
    from graphrec.web.watcher import TRENDING

    if against is None:
        if share is not None:
            raise UsageError(f"{option('share')} is of a split test. Give {option('against')} too.")
        return options
    share = options.share if share is None else share
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
        raise UsageError(f"{option('share')} is from 0 to 1, such as 0.5, and not {share!r}.")
    if share in (0, 1):
        logger.warning("With %s, all users are in one arm.", option("share", share))
    if against == TRENDING and Path(TRENDING).is_dir():
        logger.warning("The test is against the trending list. For the folder, write ./trending.")
    name = TRENDING if against == TRENDING else str(Path(against).absolute())
    return replace(options, against=name, share=float(share))


def _run_workers(options: "ServerOptions", port: int, workers: int) -> None:
    """Start several processes, which get their options through the environment."""
    import uvicorn

    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as shared:
        bell = Path(shared, "bell")
        bell.touch()
        told = asdict(replace(options, bell=str(bell))) | {"parent": os.getpid()}
        os.environ[_WORKER_OPTIONS] = json.dumps(told, default=str)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        try:
            uvicorn.run(
                f"{__name__}:worker",
                factory=True,
                host=options.host,
                port=port,
                workers=workers,
                timeout_worker_healthcheck=120,  # importing torch takes long
                **_uvicorn_settings(),
            )
        finally:
            os.environ.clear()
            os.environ |= before


def worker() -> Any:
    """Make the application of one of several processes."""
    told = json.loads(os.environ[_WORKER_OPTIONS])
    end_with_parent(told.pop("parent"))  # before the slow imports, since it already holds the port
    from graphrec.web.watcher import ServerOptions

    return _open(ServerOptions(**told))[1]


def _open(options: "ServerOptions") -> tuple["Arms", Any]:
    from graphrec.web.app import make_app
    from graphrec.web.arms import Arms
    from graphrec.web.gate import is_loopback

    gc.freeze()  # or each full collection stops all requests to go through torch's objects
    arms = Arms(options)
    return arms, make_app(arms, _key(), is_loopback(options.host))


def _uvicorn_settings() -> dict[str, Any]:
    from graphrec.web.connections import TimedProtocol

    quiet = {"log_level": "warning", "access_log": False, "server_header": False}
    return quiet | {"http": TimedProtocol, "ws": "none", "timeout_graceful_shutdown": 10}


def _key() -> str:
    return os.environ.get(KEY, "").strip()


def _bound(host: str, port: int) -> socket.socket:
    """Take the port, and refuse connections until the run is open."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise GraphrecError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another "
            f"{option('port')} or {option('host')}."
        ) from None
    return listener
