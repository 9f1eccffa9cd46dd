"""A synthetic shop of any size, with taste clusters and long-tailed popularity."""

import numpy as np
import pandas as pd

from graphrec.core.events import Events

_AISLES = (
    *("tea", "yarn", "tent", "vinyl", "chess", "cactus"),
    *("bike", "paint", "spice", "camera", "puzzle", "candle"),
)
_ITEMS_IN_A_CLUSTER = 50


def synthetic_shop(users: int, items: int, purchases: int, seed: int = 0) -> Events:
    """Draw about `purchases` purchases. Items that nobody buys are left out.

    Each user favours two clusters of items, and buys from any cluster one time in seven.
    """
    random = np.random.default_rng(seed)
    clusters = max(1, items // _ITEMS_IN_A_CLUSTER)
    activity = random.lognormal(sigma=0.6, size=users)
    user = np.repeat(np.arange(users), np.ceil(activity / activity.sum() * purchases).astype(int))

    favourites = random.integers(clusters, size=(users, 2))
    favoured = favourites[user, (random.random(len(user)) < 0.35).astype(int)]
    strays = random.random(len(user)) < 1 / 7
    cluster = np.where(strays, random.integers(clusters, size=len(user)), favoured)
    # Cubing a uniform number gives a few best sellers in each cluster, and a long tail.
    place = (random.random(len(user)) ** 3 * (items // clusters)).astype(int)

    user_names = [f"u{number}" for number in range(users)]
    item_names = [f"{_AISLES[n % clusters % len(_AISLES)]}-{n}" for n in range(items)]
    return Events.from_ids(
        pd.Series(pd.Categorical.from_codes(user, user_names)),
        pd.Series(pd.Categorical.from_codes(place * clusters + cluster, item_names)),
    )
