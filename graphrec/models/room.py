"""Taking the CPU for a model that is too large for the GPU."""

import logging

import torch

from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.errors import TooLarge
from graphrec.ops.team import current_team
from graphrec.settings.base import Settings

logger = logging.getLogger(__name__)


def device_with_room(
    kind: type[Model], settings: Settings, rows: Events, device: torch.device
) -> torch.device:
    """Return `device`, or the CPU if it is a GPU that cannot hold a fit on `rows`."""
    if device.type != "cuda":
        return device
    obstacle = ""
    try:
        kind.require_room(settings, kind.shape_in_memory(rows), device)
    except TooLarge as refusal:
        obstacle = str(refusal)
    # All processes take the same kind of device, or they could not exchange anything.
    if not current_team().max_(torch.tensor(int(bool(obstacle)))):
        return device
    logger.warning("Using the CPU. %s", obstacle or "The GPU of another process is too small.")
    return torch.device("cpu")
