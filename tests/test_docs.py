"""The manual: its snippets run and print what it says, its tables are true, and its links lead somewhere.

A page's blocks run in order in one folder. `python` blocks share their names. An `sh` block runs if it has a
`torchkem` or `export` command. An `output` block holds lines that the block before it must print, where "..." stands
for any text and a number for any number.
"""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
import torch
from pipelines import downloaded
from reference import age
from safetensors.torch import save_file
from support import ROOT, cuda_engines

import torchkem
from torchkem import cli, terminal
from torchkem.age import bech32

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]

FILE_COMMANDS = {"cat", "cp", "ls", "mv", "rm"}
# These need a server, a network, a build, or a script or a program that is the reader's.
CANNOT_RUN = {"age", "curl", "git", "make", "pip", "python", "torchrun", "vllm"}


def commands(block):
    """Each line's words, without its comment or the variables that it sets for one command."""
    lines = (re.sub(r"^(\w+=\S+ +)+", "", line) for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def snippets(page):
    return [
        (language, code)
        for language, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())
        if language in ("python", "output")
        or (language == "sh" and any(words[0] in ("torchkem", "export") for words in commands(code)))
    ]


def run_command(words):
    """`torchkem` runs in this process, since a new one would take seconds to import torch."""
    match words:
        case [name, *_] if name in CANNOT_RUN:
            pass
        case [name, *_] if name in FILE_COMMANDS:
            subprocess.run(" ".join(words), shell=True, check=True)
        case ["export", *assignments]:
            os.environ.update(assignment.split("=", 1) for assignment in assignments)
        case [*command, ">" | ">>" as redirection, path]:
            with open(path, "w" if redirection == ">" else "a") as file, redirect_stdout(file):
                run_command(command)
        case ["torchkem", *arguments]:
            cli.main(arguments)
        case _:
            pytest.fail(f"{words[0]} is in neither FILE_COMMANDS nor CANNOT_RUN")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """With what the pages say that a reader has already: a model, and files that age wrote."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    Path("model/config.json").write_text("{}")
    save_file({"weight": torch.ones(8, 8), "bias": torch.ones(8)}, "model/model.safetensors")

    Path("classic.txt").write_text(bech32.encode("age-secret-key-", age.CLASSIC_SECRET).upper())
    Path("to-classic-key.age").write_bytes(age.encrypt_to(age.x25519_stanza, b"weights"))
    Path("to-passphrase.age").write_bytes(age.encrypt_to(age.scrypt_stanza, b"weights"))
    monkeypatch.setattr(terminal, "ask_passphrase", lambda _: age.PASSPHRASE.decode())
    with mock.patch.dict(os.environ):
        yield
    shutil.rmtree(tmp_path)  # one page leaves a gigabyte


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_the_snippets_of_a_page_run(page, readers_folder, capfd):
    python = "".join(code for language, code in snippets(page) if language == "python")
    if "transformers" in python:
        pytest.importorskip("transformers")
    for name in re.findall(r'from_pretrained\("(distilbert/[^"]+)', python):
        downloaded(name)

    names, printed = {}, ""
    for language, code in snippets(page):
        if language == "output":
            for line in code.splitlines():
                pattern = re.sub(r"\b\d[\d,]*\b", r"[\\d,]+", re.escape(line)).replace(r"\.\.\.", ".*")
                assert re.search(f"(?m)^{pattern}$", printed), f"{line!r} is not in {printed!r}"
            continue
        if language == "python":
            exec(code, names)
        else:
            for words in commands(code):
                run_command(words)
        printed = "\n".join(capfd.readouterr())


def test_the_table_of_schemes_is_true():
    page = (ROOT / "docs/schemes.md").read_text()
    products = re.findall(r"`(\w+)`", re.search(r'"products" stands for (.*)', page)[1])
    table = re.findall(
        r"(?m)^\| `(\S+)` \| (\w+) \| (?:category [135]|.+ bits|as )[^|]*\|" + 4 * r" (\d+) \|" + r" (.+) \|$", page
    )
    fields = ["name", "status", "public_key_bytes", "secret_key_bytes", "ciphertext_bytes", "shared_secret_bytes"]

    assert f"these {len(table)} names" in page
    for (*facts, engines), name in zip(table, torchkem.schemes(), strict=True):
        assert facts == [str(getattr(torchkem.get(name), field)) for field in fields]
        assert set(re.findall(r"\w+", engines.replace("products", " ".join(products)))) == set(cuda_engines(name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text().split("## Documentation")[1])
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}
