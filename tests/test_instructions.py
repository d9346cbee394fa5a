"""Each engine's kernels hold the instructions that it is named for, and none of another engine's."""

import re

import pytest
from binary import cuda_kernels


def units(opcodes):
    """Which of the dot-product and matrix units these instructions use."""
    found = {match[0] for opcode in opcodes if (match := re.match(r"IDP\.\w+|\w*MMA", opcode))}
    return {{"IDP.2A": "dp2a", "IMMA": "tensor_core"}.get(unit, unit) for unit in found}


@pytest.mark.parametrize(
    ("engine", "expected"), [("tensor_core", {"tensor_core"}), ("dp2a", {"dp2a"}), ("int32", set()), ("ntt", set())]
)
def test_a_kernel_uses_the_unit_in_its_name(engine, expected):
    kernels = [(name, opcodes) for name, opcodes in cuda_kernels() if engine in name]

    assert f"convolve_{engine}" in dict(kernels)
    assert [(name, units(opcodes)) for name, opcodes in kernels if units(opcodes) != expected] == []


def test_the_baseline_multiplies_from_shared_memory():
    for name, opcodes in cuda_kernels():
        if "int32" in name:
            assert {"IMAD", "LDS"} <= {opcode.partition(".")[0] for opcode in opcodes}, name


def test_a_transform_takes_high_products_and_transposes_through_shared_memory():
    for name, opcodes in cuda_kernels():
        if "ntt" in name:
            assert any(opcode.startswith(("IMAD.HI", "IMAD.WIDE")) for opcode in opcodes), name
            assert "LDS.128" in opcodes, name
