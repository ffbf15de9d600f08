"""Choosing the validation set. A document that was once in it never enters a split, however the run changes."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config.release import VALIDATION
from kletter_hpc.stages.release.formats import read_texts
from kletter_hpc.stages.release.records import HeldOut, Plan
from kletter_hpc.stages.release.stages import PLAN
from kletter_hpc.stages.release.tally import Tally, text_hash
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files

Tallies = Callable[[], Iterator[Tally]]
"""A function that begins a new pass over the tallies of all shards."""


def read_held_out(run: RunFolder) -> HeldOut:
    """Return all that has ever been held out. In case held-out/ was purged, the plans and the written set count too."""
    earlier = HeldOut(sources=_planned_sources(run), texts=set())
    for name in files.names(run.path / "held-out", ".json"):
        held_out = HeldOut.read(run.path / "held-out" / f"{name}.json")
        earlier.sources |= held_out.sources
        earlier.texts |= held_out.texts
    if select := run.config.select:
        for path in run.path.glob(f"splits/*/{VALIDATION}/*"):
            earlier.texts.update(text_hash(select.seed, text) for text in read_texts(path))
    return earlier


def remember_plans(run: RunFolder) -> None:
    """Save what the plans hold out before they are withdrawn."""
    remember_held_out(run, HeldOut(sources=_planned_sources(run), texts=set()))


def _planned_sources(run: RunFolder) -> set[int]:
    plans = (Plan.read_if_whole(run.manifest(PLAN.name, task)) for task in run.committed(PLAN.name))
    return {source for plan in plans if plan for source in plan.validation_sources}


def remember_held_out(run: RunFolder, held_out: HeldOut) -> None:
    """Store the hashes of the held-out documents in held-out/, so that later plans exclude them too."""
    name = fingerprint(sorted(held_out.sources), sorted(held_out.texts))
    files.create(run.path / "held-out" / f"{name}.json", held_out.encode())


def choose_validation(tallies: Tallies, wanted: int | None, earlier: HeldOut) -> tuple[list[int], HeldOut]:
    """Return the keys of the validation documents, and all that is now held out.

    Texts that were held out before come first, then other translations of their sources, and then the lowest hashes.
    Choosing again therefore gives the same documents, and a larger run only adds to them.
    """
    total = sum(map(len, tallies()))
    if wanted is None:
        wanted = min(10_000, math.ceil(total / 50), total // 2)
    elif wanted and wanted >= total:
        raise PermanentError(f"select.validation_documents is {wanted:,}, but only {total:,} documents are translated")
    old_texts, old_sources = hashes(earlier.texts), hashes(earlier.sources)
    lowest = [hashes(())] * 3
    for tally in tallies():
        groups = tally[np.isin(tally["text"], old_texts)], tally[np.isin(tally["source"], old_sources)], tally
        lowest = [np.union1d(texts, group["text"])[:wanted] for texts, group in zip(lowest, groups, strict=True)]
    chosen = set(list(dict.fromkeys(np.concatenate(lowest).tolist()))[:wanted])

    keys: dict[int, int] = {}
    now = HeldOut(sources=earlier.sources, texts=earlier.texts | chosen)
    texts = hashes(now.texts)
    for held_out in (tally[np.isin(tally["text"], texts)] for tally in tallies()):
        now.sources.update(held_out["source"].tolist())
        for text, key in held_out[["text", "key"]].tolist():
            if text in chosen:
                keys[text] = min(key, keys.get(text, key))
    return sorted(keys.values()), now


def hashes(values: Iterable[int]) -> NDArray[np.uint64]:
    """Return 64-bit hashes as an array."""
    return np.fromiter(values, np.uint64)
