"""Ending a worker process when the process that started it is gone."""

import os
import threading
import time
from contextlib import suppress

import psutil

_SECONDS_BETWEEN_LOOKS = 0.2


def end_with_parent(parent_id: int) -> None:
    """End this process soon after that one, even if it was killed and could tell nobody.

    The parent passes its own id: on Windows, `os.getppid` may name a launcher in between. Waiting
    on a pipe would not do either, since there a thread that reads one blocks the loading of DLLs.
    """
    threading.Thread(target=_watch, args=(parent_id,), daemon=True).start()


def _watch(parent_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        # A killed process stays a zombie until its own parent asks how it ended.
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
