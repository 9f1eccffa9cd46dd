"""Store a shop's run together with its event store, and what the server answered from the two.

    python tests/promise/record_served.py served-N

N is the format of the event store that this graphrec writes. What is stored is never replaced.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import graphrec
from servers import serving
from small_logs import seasons, titles

LEARNED = [
    {"user": "ann", "item": "tea-20", "time": "2024-07-19T01:00", "event": "buy", "id": "e1"},
    {"user": "u1", "item": "yarn-24", "time": "2024-07-19T02:00", "event": "wish", "weight": 2},
]
FRESH = [
    {"user": "ann", "item": "tea-22", "time": "2024-07-19T03:00", "event": "wish", "id": "e3"},
    {"user": "bo", "item": "tent-21", "time": "2024-07-19T04:00"},
    {"user": "u2", "item": "tent-24", "time": "2024-07-19T05:00", "event": "buy", "weight": 3},
]
OF_GUESTS = [
    {"user": "cookie-1", "item": "tent-20", "time": "2024-07-19T00:10", "event": "view"},
    {"user": "cookie-2", "item": "tea-21", "time": "2024-07-19T00:20", "event": "buy", "value": 8},
    {"user": "u2", "item": "tent-22", "time": "2024-07-19T00:30", "event": "hide"},
]
ITEMS = [{"item": "kettle", "title": "Best tea kettle", "stock": 3}, {"item": "tea-23", "stock": 0}]
QUESTIONS = [
    *({"user": user, "k": 5} for user in ("ann", "bo", "u1", "u2", "nobody")),
    {"user": "ann", "k": 5, "where": "stock>0"},
    {"user": "ann", "allow": "kettle"},
    {"history": ["tea-3", "tea-4"], "k": 5},
]


def shop_log():
    """Kinds, quantities, guests and a fee. The user u3 sends all of `mug` back."""
    log = seasons(500, 24).rename(columns={"amount": "qty"})
    log["event"] = np.where(log.index % 3, "view", "buy")
    log["order"] = log.index // 4
    log.loc[10::50, "user"] = ""
    log.loc[7::60, "item"] = "POST"
    mugs = pd.DataFrame({"user": ["u3", "u7", "u3"], "item": "mug", "qty": [2, 1, -2]})
    mugs["time"] = pd.date_range("2024-07-01", periods=3)
    return pd.concat([log, mugs.assign(event="buy", order=999)], ignore_index=True)


def main(name):
    folder = Path(__file__).resolve().parent / name
    if folder.exists():
        sys.exit(f"{name} exists. What is stored is never replaced.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shop_log().to_csv("orders.csv", index=False, lineterminator="\n")
        reading = {"weight_col": "qty", "basket_col": "order", "exclude": "POST"}
        reading["event_weight"] = ["view=1", "buy=4", "wish=1"]
        reading["reject"] = "hide"
        table = titles().assign(stock=lambda rows: rows.index % 4)
        settings = {"l2": 20, "half_life": 60, "trend": 1, "split": "time"}
        graphrec.train("ease", "orders.csv", item_features=table, **reading, **settings, out="run")
        with serving() as client:
            client.post("/events", LEARNED + OF_GUESTS)
            client.post("/items", ITEMS[:1])
            client.post("/merge", {"from": "cookie-1", "into": "u1"})
        graphrec.update("run", forget_user="u9")
        with serving(against="trending") as client:
            for user in range(8):
                client.get("/recommend", user=f"u{user}", k=3, surface="home")
        with serving() as client:
            client.post("/events", FRESH)
            client.post("/items", ITEMS[1:])
            client.post("/merge", {"from": "cookie-2", "into": "ann"})
            answers = [[asked, client.get("/recommend", **asked)] for asked in QUESTIONS]
            outcomes = client.get("/outcomes")
        Path("answers.json").write_text(json.dumps(answers) + "\n")
        Path("outcomes.json").write_text(json.dumps(outcomes) + "\n")
        shutil.copytree(scratch, folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
