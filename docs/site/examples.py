"""A Griffe extension that has a docstring's `Example:` shown as code."""

import re
from typing import Any

import griffe


class Examples(griffe.Extension):
    """Griffe reads `>>>` lines only under the plural title."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub("(?m)^Example:$", "Examples:", obj.docstring.value)
