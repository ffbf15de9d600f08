"""Checksums of files, and hashes of values that are the same in every process."""

import hashlib
from pathlib import Path

import orjson


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*values: object) -> str:
    """Return a short name for these JSON values. The order of keys does not affect it."""
    return hashlib.sha256(orjson.dumps(values, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def hash64(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, values)).encode(), digest_size=8).digest())
