"""The names of a distributed checkpoint's files. They stand outside `torchkem.dcp`, which is slow to import."""

import re
import secrets

_STEM = r"dcp-(rank[0-9]{1,9}|index)-[0-9a-f]{32}"

INDEX = "dcp-index.age"
# Each save writes new names, so that it never touches a file of the checkpoint that is already there.
PART = re.compile(rf"{_STEM}\.age")
UNDER_WAY = re.compile(r"(dcp-index-[0-9a-f]{32})\.(claim|age)")  # a claim, or its draft
DISTRIBUTED = re.compile(rf"{re.escape(INDEX)}|{_STEM}\.(age|claim)")  # any of these


def new_name(stem: str) -> str:
    return f"dcp-{stem}-{secrets.token_hex(16)}.age"
