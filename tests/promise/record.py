"""Store runs with their answers, for later versions to be held to.

    python tests/promise/record.py format-N [CASE ...]

N is the format that this graphrec writes. Without names it records every case.
What is stored is never replaced.
"""

import json
import logging
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from promise import answers, cases
from promise.inputs import write_inputs

HERE = Path(__file__).resolve().parent
_SEEDS = 20
_SMALLEST_GAP = 5e-6  # as a share of a user's larger scores; some 40 times float32's rounding


def main(version, *names):
    folder, calls = HERE / version, cases.calls()
    names = names or list(calls)
    if unknown := [name for name in names if name not in calls]:
        sys.exit(f"There is no case {', '.join(unknown)}.")
    endings = ("", ".json", ".checkpoint")
    if taken := [n for n in names if any((folder / f"{n}{end}").exists() for end in endings)]:
        sys.exit(f"{version} already has {', '.join(taken)}. What is stored is never replaced.")

    logging.getLogger("graphrec").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        draft, work = Path(scratch, "draft"), Path(scratch, "work")
        if (folder / "inputs").exists():
            shutil.copytree(folder / "inputs", work)
            draft.mkdir()
        else:
            write_inputs(draft / "inputs")
            shutil.copytree(draft / "inputs", work)
        with chdir(work):
            _require_format(version, calls["pop"])
            for name in names:
                found = _case(draft / name, calls[name])
                (draft / f"{name}.json").write_bytes(_a_line_each(found).encode())
        _require_no_paths(draft, [scratch, HERE.parent.parent, sys.prefix])
        shutil.copytree(draft, folder, dirs_exist_ok=True)


def _require_format(version, call):
    cases.train(call, out="probe")
    written = json.loads(Path("probe/run.json").read_bytes())["format"]
    if version != f"format-{written}":
        sys.exit(f"This graphrec writes format-{written}, not {version}.")


def _case(folder, call):
    """Store the run of the first seed whose figures no other processor's rounding would change."""
    for seed in range(_SEEDS):
        seeded = call | {"seed": seed, "split_seed": seed}
        runs = {"answers": cases.train(seeded)}
        if folder.name in cases.INTERRUPTED:
            stop = _ctrl_c_in(cases.INTERRUPTED[folder.name][1])
            stopped = cases.train(seeded, out=folder, overwrite=True, progress=stop)
            assert stopped.report["training"]["interrupted"]
            runs = {"answers": stopped, "unbroken": runs["answers"]}
        else:
            runs["answers"].save(folder, overwrite=True)
        if not any(map(_has_near_tie, runs.values())):
            break
    else:
        sys.exit(f"{folder.name} has nearly tied scores with every seed. Give it other settings.")
    record = {"call": seeded}
    if folder.name in cases.INTERRUPTED:
        record["stage"] = cases.INTERRUPTED[folder.name][1]
    for key, run in runs.items():
        record[key] = {
            name: [*question, _rounded(answers.answer(run, *question))]
            for name, question in answers.questions(seeded).items()
        }
    return record


def _ctrl_c_in(stage):
    def watch(progress):
        if progress.stage == stage and progress.done > 0.6 * progress.total:
            raise KeyboardInterrupt

    return watch


def _has_near_tie(run):
    lists = answers.answer(run, "recommend", {"k": answers.EVERY_ITEM, "include_seen": True})
    for ranked in [] if lists == answers.REFUSED else lists:
        scores = np.array(ranked["score"])
        gaps = -np.diff(scores)
        sizes = abs(scores[1:]).clip(np.quantile(abs(scores), 0.9))  # a cold item may lie far below
        if ((gaps > 0) & (gaps < _SMALLEST_GAP * sizes)).any():
            return True
    return False


def _rounded(value):
    """Seven digits are all that float32 has, and they keep the files small."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.7g}"))


def _a_line_each(record):
    def spelled(key, value):
        if key in ("answers", "unbroken"):
            return _a_line_each(value).rstrip()
        return json.dumps(value, separators=(",", ":"))

    lines = (f"{json.dumps(key)}: {spelled(key, value)}" for key, value in record.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _require_no_paths(folder, paths):
    for file in filter(Path.is_file, folder.rglob("*")):
        if found := [path for path in paths if str(path).encode() in file.read_bytes()]:
            sys.exit(f"{file.relative_to(folder)} holds the path {found[0]}, so nothing is stored.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
