"""The `torchkem` command. Its flags are those of age."""

import argparse
import io
import itertools
import json
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from torchkem import storage
from torchkem.age import header, key_text, stanzas
from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import window_bytes
from torchkem.age.file import Writer
from torchkem.age.keys import Identity, Recipient
from torchkem.checkpoint import tree
from torchkem.checkpoint.loading import read_index
from torchkem.errors import DecryptionError, holds_secret_key, printable
from torchkem.info import describe
from torchkem.memory import CPU
from torchkem.progress import progress_bar
from torchkem.signals import before_dying
from torchkem.storage import File, Place, local, open_source
from torchkem.storage.streams import write_all


def keygen(options: argparse.Namespace) -> None:
    if options.public_of is not None:
        _print_public_keys(options)
    elif options.format == "pem":
        from torchkem.key_files import new_key_pems  # which imports the ASN.1 library

        private, public = new_key_pems(options.scheme)
        _write_key(options, private, secret=True)
        (sys.stderr if options.output == "-" else sys.stdout).write(public)
    else:
        identity = Identity.generate(options.scheme)
        _write_key(options, identity._file_text(), secret=True)
        if options.output != "-" or not sys.stdout.isatty():
            print(f"Public key: {identity.recipient}", file=sys.stderr)


def _print_public_keys(options: argparse.Namespace) -> None:
    if options.format == "pem":
        from torchkem.key_files import load_key, public_pem

        key = load_key(options.public_of, storage_options=options.storage_options)
        _write_key(options, public_pem(key.kem.name, key.public_key))
    else:
        identities = Identity.load_all(options.public_of, storage_options=options.storage_options)
        _write_key(options, "".join(f"{one.recipient}\n" for one in identities))


def _write_key(options: argparse.Namespace, text: str, secret: bool = False) -> None:
    if options.output == "-":
        if secret:
            with suppress(io.UnsupportedOperation):  # a stream in memory
                local.make_private(sys.stdout.fileno())
        sys.stdout.write(text)
        return
    path = storage.place_of(options.output, options.storage_options)
    try:
        path.create_private(text.encode())
    except FileExistsError:
        raise ValueError(f"{path} exists, and a key file is never overwritten.") from None


def encrypt(options: argparse.Namespace) -> None:
    for text in options.recipient:
        if os.path.isfile(text):
            raise ValueError(f"-r takes a public key's text. For the file {text}, use -R.")
    recipients = [Recipient.parse(text) for text in options.recipient]
    for path in options.recipients_file:
        recipients += Recipient.load_all(path, storage_options=options.storage_options)
    recipients += [identity.recipient for identity in _identities(options)]
    if not recipients:
        raise ValueError("nobody to encrypt to. Give -r RECIPIENT or -R FILE.")

    step = window_bytes(CPU)
    with (
        open_source(_input(options)) as source,
        Writer(_output(options), recipients) as output,
        progress_bar(sys.stderr.isatty(), "encrypting", source.size) as advance,
    ):
        offsets = itertools.count(0, step) if source.size is None else range(0, source.size, step)
        for window in source.read_each(((offset, step) for offset in offsets), CPU):
            advance(output.write(window.numpy().data))
            if len(window) < step:
                break


def decrypt(options: argparse.Namespace) -> None:
    with open_source(_input(options)) as source:
        decryptor = Decryptor(source, _identities(options), CPU)
        key_text.refuse_to_replace_keys(target := _output(options))
        with (
            storage.open_output(target, 0o600) as output,
            progress_bar(sys.stderr.isatty(), "decrypting", decryptor.size) as advance,
        ):
            for window in decryptor.windows():
                write_all(output, window.numpy().data)
                advance(len(window))


def inspect(options: argparse.Namespace) -> None:
    with open_source(_input(options)) as source:
        if not options.identity:
            _print_recipients(header.read(source.read_bytes).stanzas)
            print("Give -i KEY_FILE to list the tensors.")
            return
        decryptor = Decryptor(source, _identities(options), CPU)
        found = read_index(decryptor)

    names = tree.stored_names(found.metadata, found.entries)
    _print_recipients(decryptor.stanzas)
    for key, value in tree.callers_metadata(found.metadata).items():
        print(printable(f"metadata: {key} = {value}"))
    print(f"tensors: {len(names)}, in {found.data_end - found.data_begin:,} bytes")
    width = min(60, max(map(len, names), default=0))
    for name, stored in sorted(names.items()):
        entry = found.entries[stored]
        tie = f"  tied to {stored}" if stored != name else ""
        print(printable(f"  {name:<{width}}  {entry.stored_dtype:<4}  {entry.stored_shape}{tie}"))


def _print_recipients(found: Sequence[header.Stanza]) -> None:
    counts = Counter(map(stanzas.scheme_of, found))
    print("recipients:", ", ".join(f"{count} of {scheme}" for scheme, count in counts.items()))


def _identities(options: argparse.Namespace) -> list[Identity]:
    load_all = partial(Identity.load_all, storage_options=options.storage_options)
    return [identity for path in options.identity for identity in load_all(path)]


def _input(options: argparse.Namespace) -> File | Place:
    return sys.stdin.buffer if options.input == "-" else storage.place_of(options.input, options.storage_options)


def _output(options: argparse.Namespace) -> File | Place:
    if options.output == "-":
        if sys.stdout.isatty():
            raise ValueError("the output is binary, so it is not written to a terminal. Give -o FILE.")
        return sys.stdout.buffer
    output, source = storage.place_of(options.output, options.storage_options), _input(options)
    if isinstance(source, Place) and output.size() is not None and source.key() == output.key():
        key_text.refuse_to_replace_keys(output)  # the graver of the two
        raise ValueError(f"{output} is both the input and the output.")
    return output


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise argparse.ArgumentTypeError("expected a JSON object")  # without the text, which may hold a password


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torchkem: error: {printable(message)} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torchkem", description="Encrypts checkpoints to post-quantum public keys, as age files.")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(run: Any, summary: str, flags: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__, help=summary, description=summary)
        sub.set_defaults(run=run)
        if "r" in flags:
            sub.add_argument("-r", "--recipient", action="append", default=[], help="a public key; may be repeated")
            sub.add_argument("-R", "--recipients-file", action="append", default=[], metavar="FILE", help="public keys")
        if "i" in flags:
            needed = run is decrypt
            sub.add_argument(
                "-i", "--identity", action="append", default=[], required=needed, metavar="FILE", help="a key file"
            )
            sub.add_argument("input", nargs="?", default="-", help="default: standard input")
        if "o" in flags:
            sub.add_argument("-o", "--output", default="-", metavar="FILE", help="default: standard output")
        if flags:
            about = 'for fsspec, where a file is a URL: \'{"endpoint_url": "..."}\''
            sub.add_argument("--storage-options", type=_json_object, metavar="JSON", help=about)
        return sub

    sub = command(keygen, "make a key file, and print its public key", "o")
    sub.add_argument("--scheme", default=key_text.X_WING, help="default: x-wing, which age can use too")
    sub.add_argument(
        "--format",
        type=str.lower,
        choices=["age", "pem"],
        default="age",
        help="age (the default) for checkpoints; pem for load_key, OpenSSL and cryptography",
    )
    sub.add_argument("-y", dest="public_of", metavar="FILE", help="make no key; print the public key of this key file")
    command(encrypt, "encrypt a file, such as a safetensors checkpoint", "rio")
    command(decrypt, "decrypt a file", "io")
    command(inspect, "list a file's recipients and, with a key, its tensors", "i")
    command(info, "print the build and the devices", "")
    return parser


def info(options: argparse.Namespace) -> None:
    print(describe())


def main(arguments: Sequence[str] | None = None) -> None:
    # Before the parser, whose errors repeat arguments. A shell may have split the key into several.
    if holds_secret_key(" ".join(sys.argv[1:] if arguments is None else arguments)):
        _fail("an argument holds a secret key's text. -i takes the path of its file, and -r takes a public key.")
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(), before_dying(local.remove_temporary_files):
            warnings.showwarning = _warn
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (DecryptionError, ValueError, ImportError) as error:
        _fail(str(error))
    except Exception as error:  # each remote file system has its own
        _fail(f"{type(error).__name__}: {error}")


def _warn(message: Warning | str, *_: object, **__: object) -> None:
    print(f"torchkem: warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str) -> NoReturn:
    sys.exit(f"torchkem: error: {printable(message.replace(chr(10), ' '))}")
