"""`auto`: a two-stage recommender, of candidate generation and then ranking.

`signals` holds what is computed from a log: its `retrievers`, whose lists `relations` builds, and
its `item_features`. For a block of users, `history` sums up their events, `live` counts everyone's
latest ones, and `candidates` picks items from a `pool` and computes their features. `ranker` orders
them. `backtest` replays the log for the ranker's examples, `model` trains it, and `scorer` answers.
"""
