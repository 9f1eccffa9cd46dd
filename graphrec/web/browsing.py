"""What the page looks up: the matches of a search, a user's events, and the update checks."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from graphrec.core.ids import spellings
from graphrec.core.ledger import UNDATED
from graphrec.store.run_record import RunRecord
from graphrec.web.live import Live

# Unicode takes these letters for letters of their own, and not for ones with an accent.
_PLAIN_LETTERS = str.maketrans("øłđı’", "oldi'") | str.maketrans({"æ": "ae", "œ": "oe"})
_CHECKS_IN_A_CHART, _RIVALS_IN_A_CHART = 90, 2


def search(live: Live, text: str) -> tuple[list[str], list[str]]:
    """Find the users and the items whose id or title has every word. An exact id comes first."""
    recommender, words = live.snapshot.recommender, _folded(text).split()

    def matching(ids: Iterable[str], titles: dict[str, str]) -> list[str]:
        found, exact = list(dict.fromkeys(ids)), spellings(text)
        if words:
            texts = {each: _folded(f"{each} {titles.get(each, '')}") for each in found}
            found = [i for i in found if i in exact or all(word in texts[i] for word in words)]
        return sorted(found, key=lambda each: each not in exact)

    users = matching([*recommender.users.everyone(), *live.new_users], {})
    if live.feed.erasures or live.posts.taken_over:
        users = [user for user in users if live.posts.of(user) or not live.ignores_log_of(user)]
    return users, matching(recommender.catalogue.items, recommender.titles)


def _folded(text: str) -> str:
    """Drop letter case and accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


class PastEvent(NamedTuple):
    time: int
    item: str
    kind: str
    is_learned: bool


def history(live: Live, user: str) -> list[PastEvent]:
    """List a user's rows in the run's log and their posts, the latest first."""
    log, events = live.snapshot.contents.log, []
    own = live.snapshot.recommender.users.own_spelling(user)
    if own in log.rows.users.text and not live.ignores_log_of(user):
        log = log.select((log.rows.user == log.rows.users.text.get_loc(own)) & (log.rows.item >= 0))
        rows = log.rows
        times = [UNDATED] * len(rows) if rows.time is None else rows.time.tolist()
        places = [0] * len(rows) if rows.kind is None else rows.kind.tolist()
        kinds = [(rows.kinds or [""])[place] for place in places]
        marks = log.rejects, log.units < 0, log.standing()[1]
        kinds = list(map(_kind, kinds, *(each.tolist() for each in marks)))
        items = rows.items.text[rows.item.numpy()]
        events = list(map(PastEvent, times, items, kinds, [True] * len(rows)))
    for post in live.posts.of(user):
        events.append(PastEvent(post.time, post.item, _kind(post.kind, post.rejects), False))
    return sorted(events, key=lambda event: event.time)[::-1]


def _kind(name: str, rejects: bool, is_return: bool = False, stands: bool = True) -> str:
    meaning = "" if stands else "returned later"
    if is_return or rejects:
        meaning = "a return" if is_return else "rejected"
    return ", ".join(filter(None, [name, meaning]))


def described(event: PastEvent, live: Live) -> dict[str, Any]:
    time = None if event.time == UNDATED else pd.Timestamp(event.time).isoformat()
    is_offered = event.item in live.snapshot.recommender.catalogue.numbers
    return event._asdict() | {"time": time, "is_offered": is_offered}


def check_series(record: RunRecord) -> dict[str, Any] | None:
    """Give one figure of the latest update checks, for the model and the best simple lists."""
    checks = [check for check in record.update.checks if check.metrics][-_CHECKS_IN_A_CHART:]
    if not checks:
        return None
    metric = next((name for name in checks[-1].metrics if name.startswith("ndcg")), "auc")
    checks = [check for check in checks if metric in check.metrics]
    rivals = {
        name.replace("_", " "): [check.baselines.get(name, {}).get(metric) for check in checks]
        for name, figures in checks[-1].baselines.items()
        if metric in figures
    }
    best = sorted(rivals, key=lambda name: -sum(filter(None, rivals[name])))[:_RIVALS_IN_A_CHART]
    series = [{"name": record.model, "values": [check.metrics[metric] for check in checks]}]
    series += [{"name": name, "values": rivals[name]} for name in best]
    return {"metric": metric, "dates": [check.date for check in checks], "series": series}
