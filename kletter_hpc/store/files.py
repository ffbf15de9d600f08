"""Durable writes that need no lock, so that they hold on Lustre and NFS."""

import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kletter_hpc.common.errors import KletterError

_THREADS = 16


def replace(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write a file so that readers see the old content or the new, never a mixture."""
    draft = _draft(path, content, durable)
    os.replace(draft, path)


def create(path: Path, content: bytes) -> bool:
    """Write a file unless it exists, and return whether this call wrote it. Exactly one of several writers wins."""
    draft = _draft(path, content, durable=True)
    try:
        return link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def link(source: Path, target: Path) -> bool:
    """Give a file a second name, and return False if another file already has that name."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        return os.path.samefile(source, target)  # NFS can report a link that it did make as existing.
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV):
            raise
        raise KletterError(
            f"{target.parent} is on a file system without hard links between folders, which commits need. "
            "Put run.dir on Lustre, GPFS, NFS or a local disk"
        ) from None
    sync(target.parent)
    return True


def require_links(folder: Path) -> None:
    """Try a link from one folder to another, so that an unfit file system fails now and not at the first commit."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        create(original := Path(scratch) / "work" / "probe", b"")
        link(original, Path(scratch) / "published" / "probe")


def size(path: Path) -> int | None:
    """Return a file's size, or None if it does not exist."""
    try:
        return path.stat().st_size
    except FileNotFoundError, NotADirectoryError:
        return None


def in_threads[T, R](function: Callable[[T], R], items: Collection[T]) -> list[R]:
    """Apply an I/O-bound function to every item in threads, which hides the latency of a network file system."""
    if len(items) < _THREADS:
        return list(map(function, items))
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names(folder: Path, suffix: str = "") -> list[str]:
    """Return the sorted names in a folder that end in `suffix`, with that suffix removed."""
    try:
        found = os.listdir(folder)
    except FileNotFoundError, NotADirectoryError:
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
