"""Replaying a log's past, to make the ranker's examples."""

import math
from collections.abc import Callable
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.core.cases import Cases, Replay
from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex, Query
from graphrec.models.auto.candidates import CandidateGenerator
from graphrec.models.auto.ranker import RankerExamples
from graphrec.models.auto.scorer import in_blocks
from graphrec.models.auto.signals import Signals
from graphrec.ops.pairs import PairSet
from graphrec.progress import Progress

FEWEST_CUTS, MOST_CUTS = 3, 12
USERS_IN_A_CUT = 2500

# A user who is asked for the next event, or for a target, has few answers. So more are asked.
_MORE_FOR_NEXT, _MORE_FOR_A_TARGET = 20, 6
_PARTS_OF_A_CUT = 4  # in order, so that the latest events can check a ranker of the earlier ones
# Users who each go on to have many items teach more, and are slower to ask. So fewer are asked.
_ANSWERS_IN_A_CUT, _FEWEST_USERS_IN_A_CUT = 40_000, 1000
_ASKED_AT_ONCE = 2048


class _Period(NamedTuple):
    """The examples of one cut, and the first and the last instant of the events that label them."""

    start: int
    end: int
    examples: list[RankerExamples]


def backtest(events: Events, like: Signals, context: FitContext) -> list[RankerExamples]:
    """Cut the log ever further back until there are enough examples. The latest come first.

    A refit that reaches the periods of the tested fit takes their examples, if those are enough.
    """
    settings, parts = like.settings, list[RankerExamples]()
    more = _MORE_FOR_NEXT if context.next else _MORE_FOR_A_TARGET if events.target else 1
    wanted, fewest_cuts = more * settings.cases, 1 if context.next else FEWEST_CUTS

    def suffice(parts: list[RankerExamples]) -> bool:
        return len(parts) >= fewest_cuts and sum(part.users for part in parts) >= wanted

    kept = None if context.next else context.kept
    features = repr((settings, like.weightings, like.item_feature_names))  # a refit may have more
    tested = kept.pop(features, []) if kept and context.replay else []
    periods, cuts = list[_Period](), fewest_cuts  # that are expected in all
    for number in range(MOST_CUTS):
        choices = accumulate(_just_before(periods, tested), initial=parts)
        if enough := next(filter(suffice, choices), None):
            parts = enough
            break
        # Fitting the signals, each cut and training the ranker take about as long as one another.
        users = sum(part.users for part in parts)
        expected = math.ceil(number * wanted / users) if users else 0
        cuts = min(MOST_CUTS, max(fewest_cuts, expected, number + 1))
        context.progress(Progress(context.name, 1 + number, cuts + 2, f"cut {number + 1}"))

        split = context.splitter(events, settings.seed + number)
        later, known = events.select(split.held), context.before(events, split)
        if not known.positive.any():
            break
        if context.splitter.name != "random":  # which has other rows to hide, with another seed
            events = known
        cut = _Cut(known, like, context)
        if context.next:
            found = cut.of_next_events(later, wanted - users)
        else:
            found = cut.of_users(later, more * USERS_IN_A_CUT)
        found = [part for part in found if len(part.hits)]
        parts += found
        if split.cut is not None and found:
            periods.append(_Period(split.cut, int(later.columns["time"].max()), found))
    context.progress(Progress(context.name, cuts + 1, cuts + 2, "ranker"))
    if kept is not None and not context.replay:
        kept[features] = periods
    return parts


def _just_before(own: list[_Period], tested: list[_Period]) -> list[list[RankerExamples]]:
    """Give the examples of the `tested` periods that come before a fit's `own`, if no gap is left.

    One that overlaps is left out, or the ranker would be checked on events that it has learned.
    """
    if not own:
        return []
    start, end, _ = own[-1]
    older = [period for period in tested if period.end < start]
    is_near = older and start - older[0].end < (end - start) / 2
    return [period.examples for period in older] if is_near else []


class _Cut:
    """Generates candidates from the `known` events, and labels them by later ones."""

    def __init__(self, known: Events, like: Signals, context: FitContext) -> None:
        self.known, self.like, self.context = known, like, context
        self.past = HistoryIndex(known, context.device, all_kinds=True)

    def of_users(self, later: Events, most: int) -> list[RankerExamples]:
        known = self.known
        later = later if self.context.repeats else later.without(known)
        truth = later.numbered_like(known).graph().by_user(self.context.device)
        has_future = truth.degree.cpu()[: len(known.users)] > 0
        has_past = known.all_kinds.graph().user_degrees() > 0
        users = (has_past & has_future & ~known.users.guests).nonzero().flatten()
        users = users[torch.randperm(len(users))[:most]]
        answers = truth.degree.cpu()[users].cumsum(0)
        users = users[: max(_FEWEST_USERS_IN_A_CUT, int((answers <= _ANSWERS_IN_A_CUT).sum()))]
        return self._examples([users], self.past.query, truth)

    def of_next_events(self, later: Events, most: int) -> list[RankerExamples]:
        cases = Cases(self.known, later, self.context.repeats)
        pairs = torch.stack([torch.arange(len(cases)), cases.item]).to(self.context.device)
        truth = PairSet.of(pairs, len(cases), len(cases.log.items))
        chosen = torch.randperm(len(cases))[:most].sort().values
        replay, is_live = Replay(cases, self.past), self.like.live is not None
        groups = chosen.tensor_split(_PARTS_OF_A_CUT)[::-1]
        return self._examples(list(groups), lambda keys: replay.query(keys, is_live), truth)

    def _examples(
        self, groups: list[Tensor], ask: Callable[[Tensor], Query], truth: PairSet
    ) -> list[RankerExamples]:
        """Make the examples of each group of keys, which are users or cases."""
        if not (groups := [keys for keys in groups if len(keys)]):
            return []
        like, device = self.like, self.context.device
        signals = Signals(self.known, like.settings, like.in_order, like.kinds).to(device)
        signals.fit()

        def of_keys(keys: Tensor) -> list[RankerExamples]:
            def label(rows: Tensor, generator: CandidateGenerator) -> RankerExamples:
                return _labelled(generator, truth, keys.to(device)[rows])

            return in_blocks(ask(keys), signals, self.context.repeats, label)

        return [
            RankerExamples.join([*chain.from_iterable(map(of_keys, group.split(_ASKED_AT_ONCE)))])
            for group in groups
        ]


def _labelled(generator: CandidateGenerator, truth: PairSet, keys: Tensor) -> RankerExamples:
    candidates = generator.features(generator.candidates(generator.signals.settings.candidates))
    hits = truth.contains(keys.unsqueeze(1), candidates.items)
    return RankerExamples.of(candidates, hits, truth.degree[keys])
