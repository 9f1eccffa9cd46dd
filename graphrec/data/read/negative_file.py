"""NCF's `.negative` layout, which `lists` reads."""

from graphrec.data.read.lists import is_negative_file, read_negative_file

__all__ = ["is_negative_file", "read_negative_file"]
