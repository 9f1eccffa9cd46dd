"""`graphrec.rollback`: back to the run that the last update replaced."""

from contextlib import suppress
from pathlib import Path

from graphrec.errors import DamagedRun, GraphrecError
from graphrec.files import sole_writer
from graphrec.models.own_code import with_loss_again
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.opening import class_of, rebuilt, stored_settings
from graphrec.runs.posts import require_still_stored
from graphrec.runs.refitting import refit_run
from graphrec.runs.run import Run
from graphrec.store.folder import has_previous, read_run, write_run
from graphrec.store.record import PREVIOUS, read_manifest


def rollback(
    run: str | Path,
    *,
    device: str = "auto",
    model: ModelName | None = None,
    loss: str | type | None = None,
    progress: OnProgress = silent,
) -> Run:
    """Put back the run that was in a folder before its last update.

    The rows of that update's exports go. Posted events stay in their store, so a server still
    counts them and the next update learns them again. Erasures stay too: if that update forgot a
    user, the earlier run is trained afresh without them.

    Args:
        run: A folder that `update` wrote. It is replaced whole or not at all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        model: For a run of your own model, that class or its `file.py:Class`.
        loss: For a run that trained with your own loss, that class or its `file.py:Class`.
        progress: Called with each `(stage, done, total, note)`.

    Returns:
        The earlier run, which the folder now holds.

    Raises:
        GraphrecError: If the folder has no earlier run. It keeps one, so there is one step back.

    Example:
        >>> run.save("runs/demo")
        >>> rows = pd.DataFrame({"user": ["ann"], "item": ["tea-0"]})
        >>> _ = graphrec.update("runs/demo", rows)
        >>> graphrec.rollback("runs/demo").recommend("ann", k=1)["fallback"].tolist()
        [True]
    """
    folder, target = Path(run), pick_device(str(device))
    if not has_previous(folder):
        read_manifest(folder)  # which says so, if there is no run at all
        raise GraphrecError(
            f"{folder} has no earlier run to go back to. Only the last update can be undone, and "
            "only once."
        )
    with sole_writer(folder):
        contents, weights, _ = read_run(folder, PREVIOUS)
        with suppress(DamagedRun):  # which is a good reason to go back
            present = read_run(folder).contents
            # An erasure takes events out of the store for good.
            if contents.fitted and not present.record.update.forgotten_users:
                require_still_stored(folder, present.absorbed, contents.absorbed)
        model_class = class_of(contents.record, model, folder)
        if contents.fitted:
            fitted = rebuilt(model_class, contents, weights).to(target).eval()
            if loss is not None:
                with_loss_again(fitted.settings, loss)  # which refuses another loss than the run's
        else:
            takes_text = "text" in model_class.needs | model_class.accepts
            log = GrowingLog(contents, adds_items=takes_text)
            settings = stored_settings(model_class, contents.record, log.events)
            settings = with_loss_again(settings, loss)
            fitted, contents = refit_run(model_class, settings, log, target, progress)
        earlier = Run(fitted, contents, target, folder)
        write_run(folder, earlier._stored(), overwrite=True)
    return earlier
