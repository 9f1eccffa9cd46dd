"""`auto`: a two-stage recommender, of candidate generation and then ranking.

`signals` holds the `retrievers` and the item features of a log. For a block of users, `history`
sums up their events, and `candidates` picks items and computes their features. `ranker` orders
them. `model` trains the ranker on earlier cuts of the log, and `scorer` answers with the result.
"""
