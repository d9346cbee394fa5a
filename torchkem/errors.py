"""The exceptions that torchkem defines. No message holds a byte of a key."""


class InvalidKeyError(ValueError):
    """A key fails the check that its standard demands, or its text is not that of a key."""


class DecryptionError(Exception):
    """An encrypted file cannot be opened. None of its unverified bytes were returned."""


class WrongKeyError(DecryptionError):
    """No identity fits any of the file's recipients."""


class CorruptFileError(DecryptionError):
    """The file is damaged, cut short, past a limit, or not an age file."""


def printable(text: str) -> str:
    """Escapes what a file could use to control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
