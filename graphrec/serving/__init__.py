"""Answers from a fitted model, with the user's own ids in and out.

Python, the command line and the server all make a list in the same way:

    request.py      `ListRequest` declares each option once.
    builder.py      `ListBuilder` makes one list: it scores, picks, and adds the columns.
    recommender.py  `Recommender` gives every item's score for a user, or its likeness to an item.
    rules.py        `ListRules` picks the list's items from those scores.
    placing.py      Caps, pins and reserved places, for the lists that have any.
    batches.py      Many lists at once, as DataFrames.

A new rule for lists is a field of `ListRequest` and a step in `ListRules`. docs/architecture.md has
the whole recipe.
"""
