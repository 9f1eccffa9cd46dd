import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrec
from graphrec.files import staged
from graphrec.store.record import FORMAT_VERSION

FILES = ["curve.json", "events.parquet", "ids.json", "model.json", "per_user.parquet", "run.json"]
FILES += ["intake.json", "serving.safetensors", "weights.safetensors"]


def test_a_run_stands_alone_and_dropout_does_not_reach_its_scores(shop):
    shop.to_csv("log.csv", index=False)
    dropouts = {"message_dropout": 0.5, "node_dropout": 0.5}
    run = graphrec.train("ngcf", "log.csv", epochs=2, refit=False, out="first", **dropouts)
    Path("log.csv").unlink()
    loaded = graphrec.load(shutil.move("first", "déjà vu"))
    assert run.recommend().equals(run.recommend())
    assert run.recommend().equals(loaded.recommend())
    assert loaded.evaluate()["metrics"] == run.metrics
    assert loaded.curve.equals(run.curve)
    assert sorted(path.name for path in Path("déjà vu").iterdir()) == sorted(
        [*FILES, "held_out.parquet", "ledger.parquet", "vectors.safetensors"]
    )


@settings(max_examples=10)
@given(
    st.lists(
        st.text(min_size=1).filter(lambda t: t == t.strip() and "\n" not in t),
        min_size=3,
        max_size=6,
        unique=True,
    )
)
def test_any_ids_survive_saving(tmp_path_factory, ids):
    rows = pd.DataFrame({"user": ids * 2, "item": ids + ids[1:] + ids[:1]})
    run, folder = graphrec.train("pop", rows), tmp_path_factory.mktemp("run")
    run.save(folder)
    assert graphrec.load(folder).recommend().equals(run.recommend())
    assert set(run.recommend()["user"]) == set(ids)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["truncated", "missing", "replaced"])
def test_a_damaged_run_gives_a_short_error(trained, name, damage):
    trained("mf").save("run")
    path = Path("run", name)
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-9] if damage == "truncated" else b"{}")
    with pytest.raises(graphrec.GraphrecError, match=r"damaged|no run"):
        graphrec.load("run")


def test_a_newer_format_is_refused(trained):
    trained("pop").save("run")
    path = Path("run/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT_VERSION + 1}))
    with pytest.raises(graphrec.GraphrecError, match="Upgrade graphrec"):
        graphrec.load("run")


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(trained):
    trained("pop").save("run")
    Path("run/notes.txt").write_text("mine")
    for attempt in (trained("mf").save, lambda out: graphrec.train("mf", "gowalla", out=out)):
        with pytest.raises(graphrec.GraphrecError, match="overwrite=True"):
            attempt("run")
    trained("mf").save("run", overwrite=True)
    assert graphrec.load("run").report["model"] == "mf"
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_folder_that_is_not_a_run_is_never_replaced(trained):
    Path("photos").mkdir()
    Path("photos/cat.jpg").touch()
    with pytest.raises(graphrec.GraphrecError, match="is not a run"):
        trained("pop").save("photos", overwrite=True)


def test_a_folder_in_the_place_of_the_checkpoints_is_left_alone():
    Path("run.checkpoint").mkdir()
    Path("run.checkpoint/notes.txt").touch()
    with pytest.raises(graphrec.GraphrecError, match="in the way"):
        graphrec.train("pop", out="run")
    assert Path("run.checkpoint/notes.txt").exists()


def test_a_failed_write_leaves_the_old_file_and_no_litter():
    def fail_halfway():
        with staged(Path("list.csv")) as draft:
            draft.write_text("half")
            raise OSError("disk full")

    Path("list.csv").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("list.csv", "old")]


STORED = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/*/run.json"))


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_runs_of_every_format_keep_opening(folder):
    """These folders are never rewritten: a new format adds its own beside them."""
    run, expected = graphrec.load(folder), pd.read_csv(folder.with_suffix(".csv"))
    pd.testing.assert_frame_equal(
        run.recommend(["u1", "nobody"], k=3), expected, check_dtype=False, atol=1e-5
    )
    assert run.evaluate()["metrics"] == pytest.approx(run.metrics, abs=1e-5)
