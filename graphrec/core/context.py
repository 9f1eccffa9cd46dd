"""What a model may use while it is fitted, and what it tells of how that went."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from graphrec.core.events import Events
from graphrec.core.scorer import Scorer
from graphrec.core.split import Split, Splitter
from graphrec.progress import OnProgress, Progress, silent

Validate = Callable[[Scorer], dict[str, float]]  # the first figure is watched; higher is better
Option = TypeVar("Option")


@dataclass
class History:
    """How a fit went.

    Attributes:
        curve: A row for each finished epoch, of numbers: its `epoch`, `loss`, any validation
            figures, and the `seconds` that it took, without which `bench` plots no curve.
        watched: The name of the figure that chose the epoch.
        best_epoch: The best epoch by that figure, or 0 if none was checked.
        kept_epoch: The epoch whose weights the model has.
        interrupted: Whether Ctrl-C ended the fit early.
        chosen: What `FitContext.choose` picked, by name.
        sampler: How the batches were drawn, in words.
        precision: The arithmetic of training.
    """

    curve: list[dict[str, Any]] = field(default_factory=list)
    watched: str = ""
    best_epoch: int = 0
    kept_epoch: int = 0
    interrupted: bool = False
    chosen: dict[str, Any] = field(default_factory=dict)
    sampler: str | None = None
    precision: str = "float32"


@dataclass(frozen=True)
class FitContext:
    """All that `Model.fit` may use besides its events. It never holds the test part.

    A model is fitted up to three times: with validation, then on more rows with `replay`.

    Attributes:
        device: Where the model is.
        splitter: Cuts events as validation is cut, for a model that needs a cut of its own.
        progress: Takes a `Progress`, to show how far the fit is.
        validate: Measures a scorer on the validation part; its first figure is the one to
            maximise. It is None in a refit, and where there is no such part.
        replay: In a refit, how the first fit went: the epochs and the choices to repeat. A model
            that makes its own cuts, such as `auto`, chooses again.
        checkpoints: A folder that `--resume` keeps, or None. A model that saves nothing there
            starts again from the beginning.
        name: The stage, as progress shows it.
        repeats: Whether items that a user already has count as hits, and will be recommended.
        next: Whether the model will be asked for each user's next event.
        outcome: What `choose` has picked so far. Stages share it.
        on_epoch: Takes the stage's name and an epoch's figures. `tell_epoch` calls it.
        rewind: Gives the events as they were known at an instant. `before` calls it.
        kept: Where the tested fit may leave things for a refit, whose log only goes on later in
            time. It is None if no such refit follows, and is never saved.
    """

    device: torch.device
    splitter: Splitter
    progress: OnProgress = silent
    validate: Validate | None = None
    replay: History | None = None
    checkpoints: Path | None = None
    name: str = "Training"
    repeats: bool = False
    next: bool = False
    outcome: History = field(default_factory=History)
    on_epoch: Callable[[str, dict[str, float]], None] | None = None
    rewind: Callable[[int], Events] | None = None
    kept: dict[str, Any] | None = None

    def before(self, events: Events, split: Split) -> Events:
        """Give what a fit may see of the events, for a `split` that `splitter` made of them.

        At a cut in time, the users, the items, their tables and any further edges are those of
        that instant, in a numbering of their own. `Events.numbered_like` carries rows over to it.
        """
        if split.cut is None or self.rewind is None:
            return events.select(split.train)
        return self.rewind(split.cut)

    def tell_epoch(self, figures: Mapping[str, Any]) -> None:
        """Pass a row of the curve, such as its `epoch` and `loss`, to the user's `on_epoch`."""
        if self.on_epoch:
            numbers = {k: v if isinstance(v, int) else float(v) for k, v in figures.items()}
            self.on_epoch(self.name, numbers)

    def stage(self, name: str, *, validate: bool = True) -> Self:
        """Make the context for fitting one part of a model, with checkpoints of its own.

        Args:
            name: The part's name.
            validate: If false, the part follows its whole schedule, in a refit too.
        """
        part = replace(self, name=f"{self.name} {name}")
        return part if validate else replace(part, validate=None, replay=None)

    def choose(
        self, name: str, options: Sequence[Option], trial: Callable[[Option], Scorer]
    ) -> Option:
        """Pick the option that validates best. A refit repeats the pick.

        Args:
            name: What is chosen, for the report.
            options: Numbers or texts. Without a validation part, the middle one is taken.
            trial: Returns the scorer that an option would give.
        """
        chosen, figures = self.outcome.chosen, list[float]()
        if self.replay and name in self.replay.chosen:
            return chosen.setdefault(name, self.replay.chosen[name])
        try:
            if self.validate and len(options) > 1 and not self.outcome.interrupted:
                for each in options:
                    figures.append(next(iter(self.validate(trial(each)).values())))
                    self.progress(Progress(f"Choosing the {name}", len(figures), len(options)))
        except KeyboardInterrupt:
            self.outcome.interrupted, figures = True, []
        chosen[name] = options[figures.index(max(figures)) if figures else len(options) // 2]
        return chosen[name]
