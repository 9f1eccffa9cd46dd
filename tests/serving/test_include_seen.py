"""Whether a list has the user's own items, on a run that was trained with repeats."""

import pytest

import graphrec
from commands import call_json
from servers import serving
from small_logs import seasons


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("repeats") / "run"
    graphrec.train("again", seasons(600, 30), repeats=True, half_life=30, out=out)
    return out


@pytest.mark.parametrize("users", [["u1"], ["u1", "u2"]])
@pytest.mark.parametrize(
    ("flag", "asked", "has_seen"),
    [
        ("", {}, True),
        ("--include-seen", {"include_seen": True}, True),
        ("--no-include-seen", {"include_seen": False}, False),
    ],
)
def test_an_explicit_choice_is_obeyed(folder, users, flag, asked, has_seen):
    rows = graphrec.load(folder).recommend(users, 3, **asked)
    assert rows["seen"].tolist() == [has_seen] * 3 * len(users)
    named = " ".join(f"--user {user}" for user in users)
    printed = call_json(f"recommend {folder} {named} --k 3 {flag}")
    with serving(folder) as client:
        posted = client.post("/recommend", {"users": users, "k": 3, **asked})
        got = client.items(user="u1", k=3, **asked)
    for answer in (printed, posted):
        assert [row["item"] for row in answer] == rows["item"].tolist()
    assert got == rows["item"].tolist()[:3]
