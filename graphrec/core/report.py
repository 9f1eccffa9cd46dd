"""The type of a report."""

from typing import Any, TypeAlias

Report: TypeAlias = dict[str, Any]
"""What `train`, `evaluate` and `update` tell, as JSON values. The docs explain each key."""
