"""Write every user's top 20 with a model of LensKit or RecTools, as their own docs show.

    python peer_lists.py LIBRARY MODEL PAST FOLDER VALUE...

It runs in an environment of its own, which needs that library and not graphrec. The lists for each
value of the model's main setting go into FOLDER/VALUE.csv. libraries.py calls it.
"""

import sys
from datetime import timedelta
from pathlib import Path

import pandas as pd

K = 20


def by_lenskit(name: str, value: int, rows: pd.DataFrame) -> pd.DataFrame:
    from lenskit import batch, topn_pipeline
    from lenskit.als import ImplicitMFScorer
    from lenskit.data import from_interactions_df
    from lenskit.knn import EASEScorer, ItemKNNScorer

    scorer = {
        "ItemKNN": lambda: ItemKNNScorer(max_nbrs=value, feedback="implicit"),
        "ImplicitMF": lambda: ImplicitMFScorer(weight=value),
        "EASE": lambda: EASEScorer(regularization=value),
    }[name]()
    pairs = rows[["user", "item"]].drop_duplicates().set_axis(["user_id", "item_id"], axis=1)
    pipeline = topn_pipeline(scorer, n=K)
    pipeline.train(from_interactions_df(pairs))
    return batch.recommend(pipeline, rows["user"].unique().tolist(), K, n_jobs=1).to_df()


def by_rectools(name: str, value: int, rows: pd.DataFrame) -> pd.DataFrame:
    from rectools.dataset import Dataset
    from rectools.models import EASEModel, PopularModel, PureSVDModel

    model = {
        "Popular": lambda: PopularModel(period=timedelta(days=value)),
        "PureSVD": lambda: PureSVDModel(factors=value),
        "EASE": lambda: EASEModel(regularization=value),
    }[name]()
    # The library would sum the weights of repeats, and these models are meant for ones.
    pairs = rows.drop_duplicates(["user", "item"], keep="last")
    columns = {"user_id": pairs["user"], "item_id": pairs["item"], "weight": 1.0}
    dataset = Dataset.construct(pd.DataFrame(columns | {"datetime": pd.to_datetime(pairs["time"])}))
    return model.fit(dataset).recommend(rows["user"].unique(), dataset, K, filter_viewed=True)


if __name__ == "__main__":
    library, model, past, folder, *values = sys.argv[1:]
    rows = pd.read_csv(past, dtype=str, keep_default_na=False)
    for value in values:
        lists = {"LensKit": by_lenskit, "RecTools": by_rectools}[library](model, int(value), rows)
        lists = lists[["user_id", "item_id", "rank"]].set_axis(["user", "item", "rank"], axis=1)
        lists.to_csv(Path(folder, f"{value}.csv"), index=False)
