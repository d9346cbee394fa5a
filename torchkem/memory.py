"""Allocating results that may be large."""

import ctypes
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

CPU = torch.device("cpu")

_HUGE_FROM_BYTES = 4 << 20


def destination(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor to be filled whole. Faulting in small pages can cost more than the kernels, so it asks for huge ones."""
    tensor = torch.empty(size=shape, dtype=dtype, device=device)  # by keyword, it is parsed a third sooner
    if tensor.nbytes >= _HUGE_FROM_BYTES and tensor.is_cpu:
        skip = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skip), ctypes.c_size_t(tensor.nbytes - skip)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)  # only advice, so a refusal changes nothing
    return tensor
