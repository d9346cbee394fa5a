"""Draws the plots of docs/performance.md from the benchmark's JSON. One whose suite is not there is left as it is."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

from benchmarks import targets

Series = dict[str, dict[str, float]]


def select(results: list[dict[str, Any]], pattern: str) -> Series:
    """The values of the cases that match, by the groups named `series` and `x`."""
    found: Series = defaultdict(dict)
    for result in results:
        if match := re.fullmatch(pattern, result["case"]):
            found[match["series"]][match["x"]] = result["value"]
    return found


def bars(axes: Axes, series: Series) -> None:
    groups, width = list(next(iter(series.values()))), 0.8 / len(series)
    for i, (label, values) in enumerate(series.items()):
        places = [groups.index(group) + (i - (len(series) - 1) / 2) * width for group in values]
        axes.bar_label(axes.bar(places, list(values.values()), width, label=label), fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(groups)), groups)


def peers(axes: Axes, results: list[dict[str, Any]]) -> None:
    (ours,) = select(results, r"(?P<series>ml-kem-768) (?P<x>keygen|encaps|decaps)").values()
    name, theirs = targets.KEM_PEERS["ml-kem-768"]
    others = {f"{name}, H100, measured apart": theirs, "cuPQC 0.3, H100, published": targets.CUPQC_ML_KEM_768}
    bars(axes, {"torchkem": ours, **others, "the bound from Keccak's rate on an H100": targets.KECCAK_BOUND})
    pyplot.setp(axes.containers[-1], color="0.85")
    axes.set(title="ML-KEM-768, 262,144 rows with a key each")


def engines(axes: Axes, results: list[dict[str, Any]]) -> None:
    series: Series = defaultdict(dict)
    for mode in ("shared", "per row"):
        for engine, rates in select(results, rf"op: n = (?P<x>509|677|1024), q = \d+, (?P<series>\w+), {mode}").items():
            series[engine] |= {f"n = {n}\n{mode}": rate for n, rate in rates.items()}
    bars(axes, series)
    axes.set(title="The convolution op, wide by ternary, 262,144 rows")


def batches(axes: Axes, results: list[dict[str, Any]]) -> None:
    places = ["GPU", "GPU with copies", "one CPU core"]
    for label, rates in select(results, r"(?P<series>.+), (?P<x>\d+) rows").items():
        call, _, place = label.partition(", ")
        style = f"C{places.index(place)}.{'--' if call == 'decaps' else '-'}"
        axes.loglog(list(map(int, rates)), list(rates.values()), style, label=label)
    axes.set(title="ML-KEM-768 with a key per row", xlabel="rows")


def beside_plain(axes: Axes, results: list[dict[str, Any]], pattern: str) -> None:
    """A horizontal bar for each case, with those that do not encrypt in grey."""
    for plain, values in select(results, pattern).items():
        names = [name if plain else f"torchkem: {name}" for name in values]
        label, color = ("not encrypted", "0.7") if plain else ("encrypted", "C0")
        drawn = axes.barh(names, list(values.values()), label=label, color=color)
        axes.bar_label(drawn, [f"{value:,.{int(value < 100)}f}" for value in values.values()], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)


def loading(axes: Axes, results: list[dict[str, Any]]) -> None:
    beside_plain(axes, results, r"(?P<series>plain load: )?(?P<x>(?(series).+|(load|safe_open)[^:]*))")
    axes.set(title="Loading 6.5 GB from memory-backed storage", xlabel="GB/s")


def pauses(axes: Axes, results: list[dict[str, Any]]) -> None:
    beside_plain(axes, results, r"(?P<series>plain: )?(?P<x>.+): pause.*")
    axes.set(title="The pause in training to save 6.5 GB", xlabel="milliseconds (lower is better)")


PLOTS = {peers: "gpu", engines: "convolution", batches: "batches", loading: "storage", pauses: "storage"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plots", description=__doc__)
    parser.add_argument("json", nargs="?", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--out", type=Path, default=Path("docs/plots"))
    options = parser.parse_args()
    run = json.loads(options.json.read_text())

    for draw, suite in PLOTS.items():
        if results := [result for result in run["results"] if result["suite"] == suite]:
            card = next(line for line in run["machine"] if line.startswith("cuda:0")).split(maxsplit=1)[1].split(",")[0]
            figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
            draw(axes, results)
            figure.suptitle(f"{axes.get_title()}, on an {card}")
            axes.set(title="", ylabel="" if suite == "storage" else "millions a second")
            axes.spines[["top", "right"]].set_visible(False)
            figure.legend(loc="outside lower center", ncols=4 if draw is engines else 2, frameon=False)
            options.out.mkdir(parents=True, exist_ok=True)
            figure.savefig(options.out / f"{draw.__name__}.png", dpi=110)
            print(options.out / f"{draw.__name__}.png")


if __name__ == "__main__":
    main()
