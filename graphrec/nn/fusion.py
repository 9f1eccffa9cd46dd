"""The guard that lets a layer take its fused paths only when they skip none of the user's code."""

import warnings
from inspect import Parameter
from typing import Any, Final, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, SumAggregation
from torch_geometric.nn.resolver import aggregation_resolver
from torch_geometric.typing import Size

from graphrec.errors import UsageError
from graphrec.nn.edges import edge_ends

# The methods that one hop runs through, all of which several fused hops stand for.
_STEPS_OF_A_HOP = (
    "forward",
    "sum_neighbors",
    "propagate",
    "message",
    "aggregate",
    "message_and_aggregate",
    "update",
)


class PreparedGraph(Protocol):
    """A normalised graph that can run several hops as one operation."""

    def mean_of_hops(self, x: Tensor, hops: int, first: int = 0) -> Tensor: ...


class FusedHops(NamedTuple):
    """Given to `LightGCNConv` in place of edges, it asks for the mean of layers 0 to `hops`."""

    graph: PreparedGraph
    hops: int


class GuardedFusion(MessagePassing):
    """A `MessagePassing` that takes its fused sum only when that skips none of the user's code.

    Given a sparse graph, PyG calls `message_and_aggregate` even if a subclass or a hook has changed
    the steps that it stands for. PyG never fuses an edge list, so this class then hands it one.
    """

    SUPPORTS_FUSED_EDGE_INDEX: Final[bool] = True

    def propagate(self, edge_index: Tensor, size: Size = None, **kwargs: Any) -> Tensor:
        """Pass messages along the edges, as `MessagePassing.propagate` does."""
        if edge_index.layout != torch.strided:
            edge_index = edge_index.to_sparse_csr()
            if kwargs.get("edge_weight") is None:
                kwargs["edge_weight"] = edge_index.values()
        kwargs = {"edge_weight": None, **kwargs}
        if _is_compressed(edge_index) and self._may_fuse():
            return super().propagate(edge_index, size, **kwargs)

        if self._only_the_fused_step_is_replaced():
            warnings.warn(
                f"{type(self).__name__} defines 'message_and_aggregate', which is skipped here "
                "because a message is built for each edge. Define a 'message' that matches it.",
                stacklevel=2,
            )
        if edge_index.layout != torch.strided or isinstance(edge_index, EdgeIndex):
            own, given = self._check_input(edge_index, size), size or (None, None)
            size = tuple(b if a is None else a for a, b in zip(own, given, strict=True))
            edge_index = torch.stack(edge_ends(edge_index))
        if edge_index.dtype == torch.int32:  # PyG's sum has wrong gradients with these
            edge_index = edge_index.long()
        return super().propagate(edge_index, size, **kwargs)

    @property
    def fuses_hops(self) -> bool:
        """Whether several hops may run as one operation: no step is overridden or has a hook."""
        hooks = (
            self._forward_pre_hooks,
            self._forward_hooks,
            self._backward_pre_hooks,
            self._backward_hooks,
            self._propagate_forward_pre_hooks,
            self._propagate_forward_hooks,
            self._message_and_aggregate_forward_pre_hooks,
            self._message_and_aggregate_forward_hooks,
            torch_module._global_forward_pre_hooks,
            torch_module._global_forward_hooks,
        )
        homes = (getattr(getattr(self, step), "__module__", None) for step in _STEPS_OF_A_HOP)
        built_in = all(str(home).startswith(("graphrec.nn.", "torch_geometric.")) for home in homes)
        return built_in and not any(hooks) and self._may_fuse()

    def _require_fused_hops(self) -> None:
        if not self.fuses_hops:
            raise UsageError(
                f"This {type(self).__name__} is changed or has a hook, so call it for each hop."
            )

    def _may_fuse(self) -> bool:
        """Tell whether one sparse product may stand for `message` and `aggregate`."""
        plain_sum = type(self.aggr_module) is SumAggregation
        if not (self.fuse and plain_sum and self.flow == "source_to_target") or self.explain:
            return False
        hooks = (
            self._message_forward_pre_hooks,
            self._message_forward_hooks,
            self._aggregate_forward_pre_hooks,
            self._aggregate_forward_hooks,
            self.aggr_module._forward_pre_hooks,
            self.aggr_module._forward_hooks,
        )
        return not any(hooks) and not fusing_skips_own_code(self)

    def _only_the_fused_step_is_replaced(self) -> bool:
        *replacing, original, _ = _authors_of_the_fused_step(self)
        replaced = bool(replacing) or "message_and_aggregate" in vars(self)
        return replaced and _has_the_steps_of(self, original)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "aggr" and "aggr_module" in self._modules:  # PyG resolves it only at the start
            self.aggr_module = aggregation_resolver(value)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG from generating a `propagate`.

        It caches that by the class's name and leaves it on the class. A subclass with no source
        file, or a class that is defined again, would run code that was made for other methods.
        """

    def _collect(
        self, args: list[str], edge_index: Tensor, size: list[int | None], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        if args is self._fused_user_args:
            wanted = self.inspector.get_flat_param_names(["message_and_aggregate", "update"])
            if all(name in kwargs for name in wanted):
                return kwargs  # PyG would first unpack the matrix into an edge list
        found = super()._collect(args, edge_index, size, kwargs)
        # PyG would pass this marker on in place of an argument's default.
        return {name: value for name, value in found.items() if value is not Parameter.empty}


def fusing_skips_own_code(layer: MessagePassing) -> bool:
    """Tell whether `message` or `aggregate` has changed since the fused step was written."""
    return not _has_the_steps_of(layer, _authors_of_the_fused_step(layer)[0])


def _authors_of_the_fused_step(layer: MessagePassing) -> list[type]:
    """List the classes that define it, from the one in force to `MessagePassing`."""
    return [kind for kind in type(layer).__mro__ if "message_and_aggregate" in vars(kind)]


def _has_the_steps_of(layer: MessagePassing, kind: type) -> bool:
    return all(
        step not in vars(layer) and getattr(type(layer), step) is getattr(kind, step, None)
        for step in ("message", "aggregate")
    )


def _is_compressed(edge_index: Tensor) -> bool:
    """Tell whether the edges are grouped by target, as the sparse product needs."""
    if isinstance(edge_index, EdgeIndex):
        return edge_index.is_sorted_by_col
    return edge_index.layout == torch.sparse_csr
