"""Ops with a Python body, which torch.compile and torch.export call without looking inside."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, get_args

import torch
from torch import Tensor

from torchkem.eager import outside_graphs
from torchkem.ops.library import LIBRARY, as_effect, define

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

BODIES: dict[object, Callable[..., Any]] = {}  # by op


class Empty(NamedTuple):
    """A result without its values."""

    shape: Sequence[int]
    dtype: torch.dtype = torch.uint8


class Plan(NamedTuple, Generic[Result]):
    """What an op returns, and how to compute it: as contiguous tensors, which are then viewed in these shapes."""

    results: Sequence[Empty]
    compute: Callable[[], Sequence[Tensor]]


def opaque(planner: Callable[Parameters, Plan[Result]], **options: Any) -> Callable[Parameters, Result]:
    """Makes an op of a function that plans it from shapes alone, and so serves both the real kernel and the fake."""

    def kernel(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        plan = planner(*args, **kwargs)
        pairs = zip(plan.compute(), plan.results, strict=True)
        return _one_or_tuple([one if one.shape == tuple(shape) else one.view(shape) for one, (shape, _) in pairs])

    def fake(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        like = next(argument for argument in args if isinstance(argument, Tensor))
        return _one_or_tuple([like.new_empty(shape, dtype=dtype) for shape, dtype in planner(*args, **kwargs).results])

    # The schema has the planner's arguments, and the T of its Plan[T].
    signature = inspect.signature(planner)
    fake.__dict__["__signature__"] = signature.replace(return_annotation=get_args(signature.return_annotation)[0])
    op = define(planner.__name__, torch.library.infer_schema(fake, mutates_args=()), fake, **options)
    # If torch.compile has fallen back to eager code around the op, it must not start tracing the body.
    LIBRARY.impl(planner.__name__, outside_graphs(kernel), "CompositeExplicitAutograd")
    BODIES[op] = kernel
    return op


def with_effects(planner: Callable[Parameters, Plan[Result]]) -> Callable[Parameters, Result]:
    """`opaque`, for a body that changes something besides its results. No compiler drops, merges or reorders it."""
    return as_effect(opaque, planner)


def _one_or_tuple(results: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return results[0] if len(results) == 1 else tuple(results)
