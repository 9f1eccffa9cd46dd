"""Small invented data. Each format keeps the copy that its runs were trained on."""

import numpy as np
import pandas as pd

USERS = [*(f"u{number}" for number in range(22)), "007", "Zoë"]
AISLES = ("tea", "yarn", "café")
ITEMS = [f"{AISLES[number % 3]}-{number}" for number in range(24)]
KINDS = ("view", "cart", "buy", "dislike")


def write_inputs(folder):
    random = np.random.default_rng(0)
    log, clicks = _log(random, 320), _clicks(random, 500)
    later, later_clicks = _log(random, 70), _clicks(random, 60)
    later.loc[0, "user"] = later.loc[1, "item"] = "newcomer"
    new_rows = later_clicks.drop(columns="clicked").head(8)
    for row, column in enumerate(("user", "item", "device")):
        new_rows.loc[row, column], new_rows.loc[row + 3, column] = "newcomer", None
    genres = ["calm|warm", "warm", "bold|calm", None, "bold"] * 5
    tables = {
        "log": log,
        "pairs": log[["user", "item"]],
        "later": later,
        "later-pairs": later[["user", "item"]],
        "clicks": clicks,
        "later-clicks": later_clicks,
        "fields": clicks[["device", "price", "clicked"]],
        "later-fields": later_clicks[["device", "price", "clicked"]],
        "new-rows": new_rows,
        "users": pd.DataFrame({"user": USERS[1:], "age": random.integers(18, 70, 23)}),
        "items": pd.DataFrame({"item": [*ITEMS, "unsold"], "genres": genres}),
    }
    for name in ("log", "later"):
        kinds = random.choice(KINDS, len(tables[name]), p=(0.45, 0.2, 0.32, 0.03))
        tables[f"{name}-of-kinds"] = tables[name].assign(event=kinds)
    folder.mkdir(parents=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")


def _log(random, rows):
    """Users lean to one aisle, and come back to some items."""
    users = random.integers(len(USERS), size=rows)
    liked = 3 * random.integers(8, size=rows) + users % 3
    items = np.where(random.random(rows) < 0.6, liked, random.integers(len(ITEMS), size=rows))
    minutes = np.sort(random.choice(90 * 24 * 60, rows, replace=False))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
    return pd.DataFrame(
        {"user": np.take(USERS, users), "item": np.take(ITEMS, items), "time": times}
    )


def _clicks(random, rows):
    """Impressions with two fields of context. A few have no user, and a few no item."""
    users, items = (random.integers(len(ids), size=rows) for ids in (USERS, ITEMS))
    device = random.choice(["phone", "desk", "tv"], rows)
    chance = 0.15 + 0.5 * (users % 3 == items % 3) + 0.2 * (device == "phone")
    table = pd.DataFrame(
        {
            "user": np.take(USERS, users),
            "item": np.take(ITEMS, items),
            "device": device,
            "price": random.uniform(1, 50, rows).round(2),
            "clicked": (random.random(rows) < chance).astype(int),
        }
    )
    table.loc[10::40, "user"] = table.loc[25::50, "item"] = None
    return table
