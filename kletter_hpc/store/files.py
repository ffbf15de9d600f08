"""Durable writes that need no lock, so that they hold on Lustre and NFS."""

import errno
import os
import secrets
from pathlib import Path

from kletter_hpc.common.errors import KletterError


def replace(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, never a mixture."""
    draft = _draft(path, content, durable)
    os.replace(draft, path)


def create(path: Path, content: bytes) -> bool:
    """Write a file unless it exists. Of several writers exactly one wins."""
    draft = _draft(path, content, durable=True)
    try:
        return link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def link(source: Path, target: Path) -> bool:
    """Give a file a second name, unless another file has it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        return os.path.samefile(source, target)  # NFS can report a link that it did make as existing
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        raise KletterError(
            f"{target.parent} is on a file system without hard links, which commits need; move run.dir"
        ) from None
    sync(target.parent)
    return True


def require_links(folder: Path) -> None:
    """Fail now, not at the first commit."""
    probe = folder / f".{secrets.token_hex(6)}.probe"
    create(probe, b"")
    probe.unlink()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names(folder: Path, suffix: str = "") -> list[str]:
    """The sorted names in a folder that end in `suffix`, without it."""
    try:
        found = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(name.removesuffix(suffix) for name in found if name.endswith(suffix) and name[0] != ".")


def _draft(path: Path, content: bytes, durable: bool) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}.tmp")
    try:
        draft.write_bytes(content)
        if durable:
            sync(draft)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return draft
