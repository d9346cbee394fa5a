"""Every public function's docstring gives its arguments, result, errors and an example, and the examples run."""

import builtins
import doctest
import inspect
import os
import re
from unittest import mock

import pytest
import torch

import torchkem
from torchkem import dcp, dsa, hpke, kem, key_files
from torchkem.age.file import Reader, Writer
from torchkem.checkpoint.random_access import Slice

# Public by name, but only torchkem calls them.
PLUMBING = {"Identity.unwrap", "Recipient.wrap"}
# Classes that users call, so their docstring is a function's. Any other comes from a function or a class method.
CONSTRUCTED = {torchkem.protect, torchkem.safe_open, hpke.Suite, hpke.ReplyReader, hpke.ReplyWriter}
CONSTRUCTED |= {dcp.Reader, dcp.Writer}
RAISES_NOTHING = {
    "KEM.engines",
    "ReplyReader.finished",
    "SigningKey.secret_text",
    "Slice.get_dtype",
    "Slice.get_shape",
    "safe_open.close",
    "safe_open.keys",
    "safe_open.metadata",
    "safe_open.offset_keys",
    "schemes",
}


def members(cls):
    """Its public methods and properties, less those that only implement an interface of torch's or Python's."""
    foreign = {name for base in cls.__mro__ if not base.__module__.startswith("torchkem") for name in vars(base)}
    foreign = (foreign | {"peek"}) - {"forward"}  # the one is io.BufferedReader's, and the other is a module's call
    for name in sorted(set(dir(cls)) - foreign):
        member = getattr(cls, name)
        is_public = not name.startswith("_") or name == "__getitem__"
        if is_public and (inspect.isroutine(member) or isinstance(member, property)):
            yield f"{cls.__name__}.{name}", member


def public():
    """Each object by its name. The classes that are listed here are returned by a call, and not exported."""
    found = {"open": torchkem.open, "open.Reader": Reader, "open.Writer": Writer, "Slice": Slice}
    for module in (torchkem, dcp, dsa, hpke, kem, key_files):
        for name in module.__all__:
            if not inspect.ismodule(one := getattr(module, name)) and one not in found.values():
                found[f"{module.__name__}.{name}".removeprefix("torchkem.")] = one
    return found | {name: one for cls in filter(inspect.isclass, found.values()) for name, one in members(cls)}


PUBLIC = public()
CALLS = [
    name for name, one in PUBLIC.items() if (inspect.isroutine(one) or one in CONSTRUCTED) and name not in PLUMBING
]


def sections(call):
    return dict(re.findall(r"(?m)^(\w+):\n((?:    .*\n?)+)", inspect.cleandoc(call.__doc__ or "")))


def entries(section):
    """The names that start its lines, as in "a: ..." and "b, c: ..."."""
    return [name for names in re.findall(r"(?m)^    (\w+(?:, \w+)*): \S", section) for name in names.split(", ")]


def faults(call, raises=True):
    found, signature = sections(call), inspect.signature(call)
    arguments, named = [name for name in signature.parameters if name != "self"], entries(found.get("Args", ""))
    returns = not inspect.isclass(call) and signature.return_annotation is not None
    for title, is_wanted in {"Args": bool(arguments), "Returns": returns, "Raises": raises, "Example": True}.items():
        if is_wanted != (title in found):
            yield f"{title} is {'missing' if is_wanted else 'not wanted'}"
    yield from (f"Args lacks {name}" for name in arguments if name not in named)
    yield from (f"there is no argument {name}" for name in named if name not in arguments)
    for name in entries(found.get("Raises", "")):
        if not hasattr(torchkem, name) and not hasattr(builtins, name):
            yield f"there is no error {name}"


def test_the_walk_finds_each_kind_of_call_and_the_lists_are_current():
    assert {"save", "open", "dsa.get", "dcp.Writer", "Identity.load", "Signer.forward", "ReplyWriter.leave"} <= {*CALLS}
    assert PUBLIC.keys() >= PLUMBING | RAISES_NOTHING


def test_everything_public_has_a_docstring_of_its_own():
    # A named tuple without one gets its signature instead.
    assert [name for name, one in PUBLIC.items() if not re.match(r"(?!\w+\()\S", one.__doc__ or "")] == []


@pytest.mark.parametrize("name", CALLS)
def test_a_docstring_has_every_section_and_names_every_argument(name):
    assert list(faults(PUBLIC[name], raises=name not in RAISES_NOTHING)) == []


def test_planted_faults_are_found():
    def planted(state, file) -> int:
        """Does nothing.

        Args:
            state, path: One is misnamed.

        Raises:
            KeyFault: So is this.
        """

    assert list(faults(planted)) == [
        "Returns is missing",
        "Example is missing",
        "Args lacks file",
        "there is no argument path",
        "there is no error KeyFault",
    ]


@pytest.mark.filterwarnings("ignore:torch.distributed is")  # dcp's examples run in one process
@pytest.mark.parametrize("name", [name for name, one in PUBLIC.items() if name in CALLS or ">>>" in str(one.__doc__)])
def test_an_example_gives_the_result_that_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TORCHKEM_IDENTITY_FILE", raising=False)
    names = {"torch": torch, "torchkem": torchkem}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    assert any(example.want for example in test.examples), "it shows no result"

    report = []
    with mock.patch.dict(os.environ):
        results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert not results.failed, "".join(report)
