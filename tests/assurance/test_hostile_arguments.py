"""An op that is called directly, with anything, raises or gives a result. `make sanitize` watches its memory."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_opcheck import OPS, QUERIES, case
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

pytestmark = pytest.mark.kernels
every_op = pytest.mark.parametrize(
    "name", sorted(OPS - QUERIES - {"entropy", "short_constant"})
)  # which use only a tensor's device

REFUSALS = (RuntimeError, TypeError, ValueError, LookupError, ArithmeticError)
INTEGERS = [-(2**63), -(2**31), -1, 0, 1, 2, 3, 5, 8, 17, 64, 255, 1025, 2049, 2**31, 2**32 + 2, 2**63 - 1]


RESHAPES = [
    lambda tensor: tensor[..., :0],
    lambda tensor: tensor[..., :1],
    lambda tensor: tensor[..., :-1],
    lambda tensor: tensor[..., :-16],
    lambda tensor: tensor[..., : tensor.shape[-1] // 2],
    lambda tensor: torch.cat([tensor, tensor], dim=-1),
    lambda tensor: tensor[:0],
    lambda tensor: tensor[:1],
    lambda tensor: tensor[:-1],
    lambda tensor: torch.cat([tensor, tensor]),
    lambda tensor: tensor[0],
    lambda tensor: tensor[None],
    lambda tensor: tensor.flatten()[0],
    lambda tensor: tensor.to(torch.int8),
    lambda tensor: tensor.to(torch.int16),
    lambda tensor: tensor.to(torch.int64),
    lambda tensor: torch.full_like(tensor, 255 if tensor.dtype == torch.uint8 else -128),
]


def variations(name, value):
    if isinstance(value, torch.Tensor):
        # Copies, so that a byte past the end of one is past the end of its allocation.
        return [lambda change=change: change(value).clone() for change in RESHAPES]
    if isinstance(value, bool):
        return [lambda: not value]
    if isinstance(value, int):
        others = [*INTEGERS, value - 1, value + 1, 2 * value]
        # A huge batch of keys is a fair request, which would take hours.
        return [lambda other=other: other for other in others if "keygen" not in name or other < 64]
    return [lambda: ""] if isinstance(value, str) else [lambda: value]


def attempt(op, leaves, structure):
    """Whether the op refused. A result must have been written, so it is read."""
    try:
        results = tree_leaves(op(*tree_unflatten(leaves, structure)))
    except REFUSALS:
        return True
    assert all(result is None or result.cpu().shape == result.shape for result in results)
    return False


@every_op
def test_each_argument_wrong_in_each_way(device, name):
    op, arguments = case(name, device)
    leaves, structure = tree_flatten(arguments)
    changed = [
        [*leaves[:i], make(), *leaves[i + 1 :]] for i, leaf in enumerate(leaves) for make in variations(name, leaf)
    ]
    assert any([attempt(op, one, structure) for one in changed]) or name == "blake3_pieces"  # which takes any bytes
    assert not attempt(op, leaves, structure)


@every_op
def test_several_arguments_wrong_at_once(device, name):
    op, arguments = case(name, device)
    leaves, structure = tree_flatten(arguments)

    @settings(max_examples=40)
    @given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=4))
    def check(choices):
        changed = list(leaves)
        for place, way in choices:
            ways = variations(name, leaves[place % len(leaves)])
            changed[place % len(leaves)] = ways[way % len(ways)]()
        attempt(op, changed, structure)
        assert not attempt(op, leaves, structure)

    check()


def wrongly_accepted(op, arguments, device):
    leaves, structure = tree_flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    changes = {"floats": torch.Tensor.double}
    if len(places) > 1:
        changes["meta"] = lambda tensor: tensor.to("meta")
    if len(places) > 1 and device == "cuda":
        changes["moved"] = lambda tensor: tensor.cpu() if tensor.is_cuda else tensor.cuda()
    return [
        (place, label)
        for place in places
        for label, change in changes.items()
        if not attempt(op, [*leaves[:place], change(leaves[place]), *leaves[place + 1 :]], structure)
    ]


@every_op
def test_a_tensor_of_floats_or_on_another_device_is_refused(device, name):
    of_any_dtype = {"seal_chunks": [3], "open_chunks": [3], "blake3_pieces": [0, 1]}.get(name, [])
    assert wrongly_accepted(*case(name, device), device) == [(place, "floats") for place in of_any_dtype]


def test_a_planted_op_that_checks_nothing_is_found():
    assert wrongly_accepted(torch.clone, [torch.zeros(3, dtype=torch.uint8)], "cpu") == [(0, "floats")]
