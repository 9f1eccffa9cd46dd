"""The items that the user leaves out, such as fees and postage."""

import re
from fnmatch import translate

import numpy as np
import pandas as pd


def excluded(ids: pd.Index, patterns: tuple[str, ...]) -> np.ndarray:
    """Mark the ids that equal a pattern, or match its shell wildcards."""
    wild = [translate(each) for each in patterns if re.search(r"[*?\[]", each)]
    matches = re.compile("|".join(wild)).match
    found = np.array([bool(matches(each)) for each in ids], bool) if wild else False
    return ids.isin(patterns) | found
