"""The `torchkem` command. Its flags are those of age."""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import torchkem
from torchkem import storage, terminal
from torchkem.age import armor, key_file, stanzas
from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import VARIABLES, Identity, Key, Recipient
from torchkem.checkpoint import tree
from torchkem.checkpoint.loading import read_index
from torchkem.errors import DecryptionError, holds_secret_key, printable, without_credentials
from torchkem.folders import converting, signatures
from torchkem.folders.copying import Copy, as_it_is, run, size_of
from torchkem.info import describe
from torchkem.kem.x_wing import X_WING
from torchkem.memory import CPU
from torchkem.signals import before_dying
from torchkem.signing.documents import SIGNER, signed_by
from torchkem.signing.keys import SCHEME as SIGNING_SCHEME
from torchkem.signing.keys import SigningKey, VerifyingKey
from torchkem.storage import File, Item, Place, local, open_source

_NOBODY = "nobody to encrypt to. Give -r RECIPIENT or -R FILE."


def keygen(options: argparse.Namespace) -> None:
    if options.scheme.lower() == SIGNING_SCHEME:
        _signing_keygen(options)
    elif options.public_of is not None:
        _print_public_keys(options)
    elif options.format == "pem":
        from torchkem.key_files import new_key_pems  # which imports the ASN.1 library

        _write_pems(options, *new_key_pems(options.scheme))
    else:
        identity = Identity.generate(options.scheme)
        _write_key(options, identity._file_text(), secret=True)
        if options.output != "-" or not sys.stdout.isatty():
            print(f"Public key: {identity.recipient}", file=sys.stderr)


def _signing_keygen(options: argparse.Namespace) -> None:
    if options.public_of is not None:
        _write_key(options, str(_signer(options.public_of, options).verifying_key))
    else:
        _write_pems(options, (key := SigningKey.generate()).secret_text(), str(key.verifying_key))


def _write_pems(options: argparse.Namespace, private: str, public: str) -> None:
    _write_key(options, private, secret=True)
    print(public, end="", file=sys.stderr if options.output == "-" else sys.stdout)


def _print_public_keys(options: argparse.Namespace) -> None:
    if options.format == "pem":
        from torchkem.key_files import load_key, public_pem

        ask = partial(terminal.ask_passphrase, options.public_of)
        scheme, public_key, _ = load_key(_file(options.public_of), ask, storage_options=options.storage_options)
        _write_key(options, public_pem(scheme.name, public_key))
    else:
        recipients = _recipients_of(_keys(Identity, [options.public_of], options))
        _write_key(options, "".join(f"{one}\n" for one in recipients))


def _write_key(options: argparse.Namespace, text: str, secret: bool = False) -> None:
    if options.output == "-":
        output = terminal.standard_output()
        if secret:
            with suppress(io.UnsupportedOperation):  # a stream in memory
                local.make_private(output.fileno())
        output.write(text)
        return
    path = storage.place_of(options.output, options.storage_options)
    try:
        path.create(text.encode(), 0o600 if secret else 0o666)
    except FileExistsError:
        raise ValueError(f"{path} exists, and a key file is never overwritten.") from None


def encrypt(options: argparse.Namespace) -> None:
    recipients = _recipients(options)
    to_self = options.identity or (not recipients and _has_identity_in_env())
    identities = _identities(options) if to_self or options.sign is not None else []
    recipients += _recipients_of(identities) if to_self else []
    if not recipients:
        raise ValueError(_NOBODY)
    signer = None if options.sign is None else _signer(options.sign, options)
    if folders := _folders(options):
        if signer:
            contents, unsigned = converting.sign_folder(*folders, recipients, signer, identities, sys.stderr.isatty())
            _list("signed only in the folder's list", unsigned)
        else:
            contents = converting.encrypt_folder(*folders, recipients, sys.stderr.isatty())
        _list("encrypted already", contents["encrypted"] + contents["distributed"])
        _list("left readable", contents["readable"] + contents["stub"])
    else:
        source = _input(options)
        windows = signatures.signed(source, signer, _cannot_sign) if signer else as_it_is(source)
        run([Copy(windows, size_of(source), _output(options), recipients)], "encrypting", sys.stderr.isatty())


def _cannot_sign() -> NoReturn:
    raise ValueError("only a whole safetensors or torch.save file can hold a signature. For others, sign a folder.")


def decrypt(options: argparse.Namespace) -> None:
    if folders := _folders(options):
        contents = converting.decrypt_folder(*folders, _identities(options), sys.stderr.isatty(), _trusted(options))
        _list("left encrypted, for torchkem.dcp.Reader", contents["distributed"])
        _list("was not encrypted", contents["tensors"])
    else:
        windows = signatures.verified(source := _input(options), _identities(options), _trusted(options))
        run([Copy(windows, size_of(source), _output(options), mode=0o600)], "decrypting", sys.stderr.isatty())


def verify(options: argparse.Namespace) -> None:
    source, keys, shown = _file(options.input), _identities(options), sys.stderr.isatty()
    torchkem.verify(source, keys, trusted=_trusted(options), progress=shown, storage_options=options.storage_options)


def rekey(options: argparse.Namespace) -> None:
    if not (recipients := _recipients(options)):
        raise ValueError(_NOBODY)
    output = terminal.binary_output() if options.output == "-" else options.output
    source, keys, shown = _file(options.input), _identities(options), sys.stderr.isatty()
    torchkem.rekey(source, keys, recipients, output, progress=shown, storage_options=options.storage_options)


def _list(what: str, items: list[Item]) -> None:
    for item in sorted(items):
        print(f"{what}: {printable(item.name)} ({item.size:,} bytes)", file=sys.stderr)


def inspect(options: argparse.Namespace) -> None:
    terminal.standard_output()
    if isinstance(file := _input(options), Place) and file.is_directory():
        raise ValueError(f"{file} is a folder. Name one file in it, or check them all with `torchkem verify`.")
    with open_source(file) as source:
        if not _has_identity(options):
            print("recipients:", stanzas.summary(armor.read_header(source)[1].stanzas))
            print("Give -i KEY_FILE to list the tensors.")
            return
        found, decryptor = read_index(Decryptor(source, _identities(options), CPU), signed_by(_trusted(options)))

    names = tree.stored_names(found.metadata, found.entries)
    print("recipients:", stanzas.summary(decryptor.stanzas))
    if signer := found.metadata.get(SIGNER):
        state = "the index is verified" if options.trust else "NOT CHECKED: give --trust"
        print(printable(f"signer: {signer[:100]} ({state})"))
    for key, value in tree.callers_metadata(found.metadata).items():
        print(printable(f"metadata: {key} = {value}"))
    print(f"tensors: {len(names)}, in {found.data_end - found.data_begin:,} bytes")
    width = min(60, max(map(len, names), default=0))
    for name, stored in sorted(names.items()):
        entry = found.entries[stored]
        tie = f"  tied to {stored}" if stored != name else ""
        print(printable(f"  {name:<{width}}  {entry.stored_dtype:<4}  {entry.stored_shape}{tie}"))


def _recipients(options: argparse.Namespace) -> list[Recipient]:
    for text in options.recipient:
        if os.path.isfile(text):
            raise ValueError(f"-r takes a public key's text. For the file {text}, use -R.")
    return [*map(Recipient.parse, options.recipient), *_keys(Recipient, options.recipients_file, options)]


def _recipients_of(identities: list[Identity]) -> list[Recipient]:
    """Classic keys are left out. If there are no others, asking for their recipients gives the error."""
    fit = [one for one in identities if one._recipient] or identities
    if left_out := len(identities) - len(fit):
        _warn(f"{left_out} of the keys are left out, since a classic X25519 key is not post-quantum.")
    return [one.recipient for one in fit]


def _keys(kind: type[Key], paths: list[str], options: argparse.Namespace) -> list[Key]:
    load_all = partial(kind.load_all, storage_options=options.storage_options)
    return [key for path in paths for key in load_all(_file(path), partial(terminal.ask_passphrase, path))]


def _signer(path: str, options: argparse.Namespace) -> SigningKey:
    return SigningKey.load(_file(path), partial(terminal.ask_passphrase, path), storage_options=options.storage_options)


def _trusted(options: argparse.Namespace) -> list[VerifyingKey] | None:
    load_all = partial(VerifyingKey.load_all, storage_options=options.storage_options)
    return [key for path in options.trust for key in load_all(_file(path))] or None


def _has_identity_in_env() -> bool:
    return any(map(os.environ.get, VARIABLES))


def _has_identity(options: argparse.Namespace) -> bool:
    return bool(options.identity or options.passphrase or _has_identity_in_env())


def _identities(options: argparse.Namespace) -> list[Identity]:
    found = _keys(Identity, options.identity, options)
    if not found and _has_identity_in_env():
        found = Identity.from_env()
    return [*found, Identity.from_passphrase(terminal.ask_passphrase(options.input))] if options.passphrase else found


def _folders(options: argparse.Namespace) -> tuple[Place, Place] | None:
    """The input and the output, if the input is a folder."""
    if not isinstance(source := _input(options), Place) or not source.is_directory():
        return None
    if options.output == "-":
        raise ValueError(f"{source} is a folder. Give -o NEW_FOLDER.")
    return source, storage.place_of(options.output, options.storage_options)


def _file(argument: str) -> File:
    return terminal.standard_input() if argument == "-" else argument


def _input(options: argparse.Namespace) -> File | Place:
    return storage.locate(_file(options.input), options.storage_options)


def _output(options: argparse.Namespace) -> File | Place:
    if options.output == "-":
        return terminal.binary_output()
    output, source = storage.place_of(options.output, options.storage_options), _input(options)
    if isinstance(source, Place) and output.size() is not None and source.key() == output.key():
        key_file.refuse_to_replace_keys(output)  # the graver of the two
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

    def command(action: Any, summary: str, flags: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__, help=summary, description=summary)
        sub.set_defaults(run=action, parser=sub, passphrase=False, identity=[], recipients_file=[], input=None)
        sub.set_defaults(sign=None, trust=[])
        if "r" in flags:
            sub.add_argument("-r", "--recipient", action="append", default=[], help="a public key; may be repeated")
            sub.add_argument("-R", "--recipients-file", action="append", default=[], metavar="FILE", help="keys, or -")
        if "i" in flags:
            about = f"a key file, or - for standard input; default: {' and '.join(VARIABLES)}"
            sub.add_argument("-i", "--identity", action="append", default=[], metavar="FILE", help=about)
            sub.add_argument("input", nargs="?", default="-", help="default: standard input")
        if "p" in flags:
            sub.add_argument("-p", "--passphrase", action="store_true", help="ask for one, for a file from `age -p`")
        if "s" in flags:
            sub.add_argument("--sign", metavar="FILE", help="sign with the secret key in this file")
        if "t" in flags:
            about = "demand a signature by a public key in this file; may be repeated"
            sub.add_argument("--trust", action="append", default=[], metavar="FILE", help=about)
        if "o" in flags:
            default, about = (None, "in place") if action is rekey else ("-", "standard output")
            sub.add_argument("-o", "--output", default=default, metavar="PATH", help=f"default: {about}")
        if flags:
            about = 'for fsspec, where a file is a URL: \'{"endpoint_url": "..."}\''
            sub.add_argument("--storage-options", type=_json_object, metavar="JSON", help=about)
        return sub

    sub = command(keygen, "make a key file, and print its public key", "o")
    sub.add_argument("--scheme", default=X_WING, help=f"default: x-wing, which age can use too; {SIGNING_SCHEME} signs")
    sub.add_argument(
        "--format",
        type=str.lower,
        choices=["age", "pem"],
        default="age",
        help="age (the default) for checkpoints; pem for load_key, OpenSSL and cryptography",
    )
    about = "make no key; print the public key of this key file, or of standard input"
    sub.add_argument("-y", dest="public_of", nargs="?", const="-", metavar="FILE", help=about)
    command(encrypt, "encrypt a file, or the tensor files of a folder", "riso")
    command(decrypt, "decrypt a file or a folder", "ipto")
    command(verify, "read every chunk of a file, a folder or a distributed checkpoint", "ipt")
    command(rekey, "encrypt a file, a folder or a distributed checkpoint again, to other recipients", "ripo")
    command(inspect, "list a file's recipients and, with a key, its tensors", "ipt")
    command(info, "print the build and the devices", "")
    return parser


def info(options: argparse.Namespace) -> None:
    print(describe(), file=terminal.standard_output())


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    options = _parser().parse_args(arguments)
    if (options.run in (decrypt, verify, rekey) or options.trust) and not _has_identity(options):
        options.parser.error("give a key file with -i/--identity, or -p for a passphrase")
    inputs = options.input, *options.identity, *options.recipients_file, options.sign, *options.trust
    if sum(name in ("-", "/dev/stdin") for name in inputs) > 1:
        options.parser.error("standard input can give either one key file or the input. Name a file for the other")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.silence_closed_errors()
    # Before the parser, whose errors repeat arguments. A shell may have split the key into several.
    if holds_secret_key(" ".join(sys.argv[1:] if arguments is None else arguments)):
        _fail("an argument holds a secret key's text. -i takes the path of its file, and -r takes a public key.")
    options = _parse(arguments)
    try:
        with warnings.catch_warnings(), before_dying(local.remove_temporary_files):
            warnings.showwarning = _warn
            options.run(options)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        if sys.stdout:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        sys.exit(1)
    except KeyboardInterrupt:
        while True:  # a second Ctrl-C may have stopped the removal of a plain folder
            with suppress(KeyboardInterrupt):
                local.remove_temporary_files()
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
    message = without_credentials(message.replace("\n", " "))  # a remote file system's own errors repeat the whole URL
    sys.exit(f"torchkem: error: {printable(message)}")
