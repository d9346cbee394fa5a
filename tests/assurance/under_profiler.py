"""Runs the secret calls on the GPU, several times each, for Nsight Compute to count.

The argument is a scheme, or "others". It prints the cases' labels. In the profile, a spin kernel ends each run.
"""

import json
import sys
from unittest.mock import patch

import secret_calls
import torch
from support import cuda_engines

from torchkem import ops
from torchkem.rings import PolynomialRing

# The second repeats the first, to tell a counter that is not repeatable from a leak.
RUNS = {"first": ("one", False), "again": ("one", False), "other secrets": ("two", False), "forged": ("one", True)}


def profile(case):
    # What is declassified is public, so every run is given the values of one that was not counted.
    public = []
    call = case(secret_calls.Secrets("one", "cuda"), "cuda")
    with patch.object(ops, "declassify", lambda tensor, reason: public.append(tensor) or tensor):
        call()

    for label, forged in RUNS.values():
        call = case(secret_calls.Secrets(label, "cuda", forged), "cuda")
        with patch.object(ops, "declassify", side_effect=public), torch.cuda.profiler.profile():
            call()
            torch.cuda._sleep(1)


def cases_of(name):
    if name == "others":
        return secret_calls.of_ciphers() | secret_calls.PLANTED | on(PolynomialRing.ENGINES, secret_calls.of_products)
    return on(cuda_engines(name), lambda engine: secret_calls.of_scheme(name, engine))


def on(engines, cases):
    return {f"{label} on {engine}": case for engine in engines for label, case in cases(engine).items()}


if __name__ == "__main__":
    cases = cases_of(sys.argv[1])
    for case in cases.values():
        profile(case)
    print(json.dumps(list(cases)))
