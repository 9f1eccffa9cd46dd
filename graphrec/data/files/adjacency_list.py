"""The papers' layout: on each line a user, then all of their items."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def parse_adjacency_list(lines: list[str]) -> pd.DataFrame:
    """One row for each item, in the columns `user` and `item`. A line may have no items."""
    tokens = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pa.array(lines, pa.large_string())))
    items = pc.list_slice(tokens, 1)
    users = pc.list_element(tokens, 0).take(pc.list_parent_indices(items))
    return pa.table({"user": users, "item": items.flatten()}).to_pandas()
