"""An event store that an earlier version wrote is still read whole, and can be added to."""

import shutil
from contextlib import closing
from pathlib import Path

from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent, PostedItem

EVENTS = [
    PostedEvent("Zoë", "café-2", 1_709_294_400_000_000_001, "purchase", 2.5, "order-1"),
    PostedEvent("007", "tea-0", 1_709_294_401_000_000_000),
]
ITEMS = [PostedItem("kettle", {"genres": "calm|warm", "stock": "3"})]


def test_a_store_of_format_1_keeps_its_rows_and_its_ids():
    shutil.copy(Path(__file__).with_name("events-format-1.sqlite"), "events.db")
    with closing(EventStore(Path("events.db"))) as store:
        assert store.items(0, 3) == ITEMS
        assert store.add_events(EVENTS) == 1
        assert store.events(0, store.state().last) == [*enumerate(EVENTS, 1), (5, EVENTS[1])]
