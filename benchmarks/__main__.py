"""Prints a table of measurements, with targets and peers beside them, and writes the same as JSON."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import torch

import torchkem
from benchmarks import (
    batches,
    checkpoints,
    distributed,
    dsa,
    growth,
    kems,
    latency,
    matrices,
    pipelines,
    products,
    published,
    records,
    signatures,
    storage,
)
from benchmarks.measure import Result, processor_name
from torchkem.info import describe

SUITES = {
    "gpu": kems.on_gpu,
    "engines": products.by_engine,
    "kem-engines": kems.by_engine,
    "convolution": products.convolution,
    "matmul": matrices.matmul,
    "matrix-vector": products.matrix_vector,
    "scratch": kems.scratch,
    "latency-gpu": latency.on_gpu,
    "latency-cpu": latency.on_one_core,
    "batches": batches.by_size,
    "pipeline": batches.pipelined,
    "graphs": batches.as_graphs,
    "published": published.gains,
    "cpu": kems.on_one_core,
    "threads": kems.on_two_threads,
    "dsa-gpu": dsa.on_gpu,
    "dsa-cpu": dsa.on_one_core,
    "records-gpu": records.on_gpu,
    "replies-gpu": records.replies_on_gpu,
    "records-cpu": records.on_one_core,
    "checkpoints-gpu": checkpoints.on_gpu,
    "checkpoints-cpu": checkpoints.on_two_cores,
    "signatures-gpu": signatures.on_gpu,
    "signatures-cpu": signatures.on_one_core,
    "storage": storage.in_memory,
    "disk": storage.on_disk,
    "pretrained-gpu": pipelines.on_gpu,
    "pretrained-cpu": pipelines.on_cpu,
    "folders": pipelines.folders,
    "distributed": distributed.on_two_ranks,
    "growth": growth.with_size,
    "stages": kems.stages,
    "dsa-stages": dsa.stages,
}
CPU_SUITES = [
    "cpu",
    "latency-cpu",
    "threads",
    "dsa-cpu",
    "records-cpu",
    "checkpoints-cpu",
    "signatures-cpu",
    "pretrained-cpu",
    "folders",
    "distributed",
    "growth",
]


def print_row(case: str, value: str, target: str, ratio: str, peer: str) -> None:
    print(f"{case:<56}{value:>14}{target:>9}{ratio:>8}  {peer}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all that can run here but stages")
    parser.add_argument("--scheme", nargs="+", default=torchkem.schemes(), choices=torchkem.schemes(), metavar="NAME")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()

    runnable = list(SUITES) if torch.cuda.is_available() and torchkem.ops.HAS_CUDA else CPU_SUITES
    if unknown := set(options.suites) - set(runnable):
        parser.error(f"cannot run {', '.join(sorted(unknown))} here; choose from {', '.join(runnable)}")

    machine = f"{describe()}\n{'processor':<14}{processor_name()}"
    print(machine)
    results: list[tuple[str, Result]] = []
    for suite in options.suites or [name for name in runnable if not name.endswith("stages")]:
        print(f"\n{SUITES[suite].__doc__}")
        print_row("", "measured", "target", "ratio", "peer")
        for result in SUITES[suite](options.scheme):
            target, ratio = (
                (f"{result.target:.3g}", f"{result.value / result.target:.2f}") if result.target else ("", "")
            )
            print_row(result.case, f"{result.value:.4g} {result.unit}", target, ratio, result.peer)
            results.append((suite, result))

    rows = [{"suite": suite, **asdict(result)} for suite, result in results]
    options.json.write_text(json.dumps({"machine": machine.splitlines(), "results": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
