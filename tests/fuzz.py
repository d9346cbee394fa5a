"""Coverage-guided fuzzing of torchkem's parsers, with atheris.

    python tests/fuzz.py [--seconds N] [TARGET ...]

Each target's corpus grows in build/fuzz/TARGET. An input that fails is kept as build/fuzz/TARGET-crash-*, and
`--replay FILE TARGET` runs it again.
"""

import argparse
import os
import random
import sys
from pathlib import Path

import atheris
import torch.distributed.checkpoint

torch.set_num_threads(1)  # a forked child has none of the others

# Only these are instrumented, since all of torch would take minutes.
with atheris.instrument_imports(include=["torchkem", "pyasn1"], enable_loader_override=False):
    from fuzz_targets import TARGETS, mutate

    import torchkem.key_files  # noqa: F401 (or load_key would import it later)

FOLDER = Path(__file__).resolve().parent.parent / "build" / "fuzz"
MAX_BYTES = 8192


def mutator(data, most, seed):
    chance = random.Random(seed)
    return mutate(data, chance)[:most] if chance.random() < 0.7 else atheris.Mutate(data, most)


def fuzz(name, seconds):
    """Ends the process, with a status other than 0 for a failure, a hang or over 4 GiB of memory."""
    corpus = FOLDER / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", f"-max_len={MAX_BYTES}", "-timeout=60", "-rss_limit_mb=4096"]
    output = [f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *limits, *output], TARGETS[name].run, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")

    for name in options.targets or TARGETS:
        print(f"== {name}", flush=True)
        if options.replay:
            TARGETS[name].run(options.replay.read_bytes())
        elif os.fork() == 0:  # libFuzzer runs once in a process
            fuzz(name, options.seconds)
        elif os.wait()[1]:
            sys.exit(f"failed: {name}")  # and as it ended, it removed the other targets' files


if __name__ == "__main__":
    main()
