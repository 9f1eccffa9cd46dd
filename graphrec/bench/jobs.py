"""One run of a benchmark: starting its process, and keeping its result for later calls."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from graphrec.bench.fingerprints import digest
from graphrec.errors import option
from graphrec.files import staged
from graphrec.progress import OnProgress, Progress

RESULT, CASES = "result.json", "cases.parquet"
_OPTION = re.compile("\0(.*?)\0")


class JobFailed(Exception):
    """A job gave no result. `status` is the mark that its row gets."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status, self.cause = status, cause


@dataclass(frozen=True)
class Job:
    """A `task` for a worker, with the `identity` of all that its result depends on."""

    name: str
    task: dict[str, Any]
    identity: dict[str, Any]
    runs: Path
    in_process: Callable[[dict[str, Any], OnProgress], dict[str, Any]] | None = None  # no worker

    @property
    def folder(self) -> Path:
        text = json.dumps(self.identity, sort_keys=True)
        return self.runs / hashlib.sha256(text.encode()).hexdigest()[:20]

    def result(self) -> dict[str, Any] | None:
        """Read the stored result. Give None if it is absent or damaged, or its code was edited."""
        try:
            result = json.loads((self.folder / RESULT).read_bytes())
            sizes = {name: (self.folder / name).stat().st_size for name in result["files"]}
            edited = any(digest(path) != was for path, was in result["imported"].items())
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return result if sizes == result["files"] and not edited else None

    def cases(self) -> pd.DataFrame:
        with (self.folder / CASES).open("rb") as file:
            return pd.read_parquet(file)

    def run(self, progress: OnProgress) -> None:
        """Run the task and store its result. The folder appears whole or not at all."""
        with staged(self.folder) as draft:
            draft.mkdir()
            started = time.perf_counter()
            ask = self.in_process or _ask_worker
            answer = ask(self.task | {"folder": str(draft)}, progress)
            if "error" in answer:
                status, cause = answer["error"]
                raise JobFailed(status, _OPTION.sub(lambda m: option(*json.loads(m[1])), cause))
            result = answer["result"]
            result["seconds"] = time.perf_counter() - started
            result["files"] = {path.name: path.stat().st_size for path in draft.iterdir()}
            (draft / RESULT).write_text(json.dumps(result | {"identity": self.identity}, indent=1))


def unspelled(name: str, value: Any) -> str:
    """Mark an option in a worker's message, for the parent to spell as a flag or a keyword."""
    return f"\0{json.dumps([name, value], default=lambda _: '...')}\0"


def _ask_worker(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    # The worker takes this process's import path, so that it finds the same graphrec.
    start = "import json, sys; sys.path[:] = json.loads(input()); import graphrec.bench.worker as w"
    command, pipe = [sys.executable, "-P", "-c", f"{start}; w.main()"], subprocess.PIPE
    answer: dict[str, Any] = {}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
        assert worker.stdin
        assert worker.stdout
        try:
            worker.stdin.write(json.dumps(list(map(str, sys.path))) + "\n")
            worker.stdin.write(json.dumps([os.getpid(), task]) + "\n")
            worker.stdin.close()
            for line in worker.stdout:
                answer = json.loads(line)
                if "progress" in answer:
                    progress(Progress(*answer["progress"]))
        except BaseException:
            worker.kill()
            raise
        code = worker.wait()
    hint = " It was killed, perhaps for lack of memory." if code == -9 else ""
    ended = "result" in answer or "error" in answer
    return answer if ended else {"error": ["failed", f"Its process ended with code {code}.{hint}"]}
