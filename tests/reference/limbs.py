"""The ops of the "cublas" engine, as csrc/core/convolve/jobs.h defines them, for x^n - 1 and x^n + 1."""

import torch
from torch.nn.functional import pad


def limb_windows(a, n, q, ring, depth, extended, count, step, length, shift, bits):
    polys = a.view(len(a), depth, -1)[..., :n].long()
    starts, along = step * torch.arange(count)[:, None], torch.arange(length)
    places = starts + step - 1 - along if extended else starts + 1 - count + along
    wrapped = {"cyclic": 1, "negacyclic": -1}[ring] * extended * polys
    defined = (-n <= places) & (places < n)
    values = torch.cat([wrapped, polys], -1)[..., (places + n) * defined] * defined

    half, shifts = 1 << bits - 1, range(0, (q - 1).bit_length(), bits)
    limb = ((values + q // 2) % q - q // 2 + sum(half << at for at in shifts)) >> shift
    limb = limb if shift == shifts[-1] else limb % (2 * half)
    return (limb - half).transpose(1, 2).flatten(1).half()


def multiply_windows(left, right, length):
    products = left.view(len(right), -1, length).float() @ right.view(len(right), -1, length).float().mT
    return products.view(len(left), -1)


def join_limbs(products, shifts, a, b, n, q, ring, height, depth, small, int32):
    total = sum(one.long() << shift for one, shift in zip(products, shifts, strict=True)) % q
    lines = total.view(len(total), height, -1)
    polys = lines[..., :n]
    return (polys.int() if int32 else pad(polys, (0, lines.shape[2] - n)).short()).flatten(1)
