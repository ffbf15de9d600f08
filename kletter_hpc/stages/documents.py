"""Reading a run's documents back, each with its source."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import from_json

from kletter_hpc.common.errors import KletterError
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.quality.stages import SCORE, TEACHER_COLUMNS, read_scores
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import (
    REJECTED,
    TRANSLATED,
    Identified,
    Origin,
    ShardManifest,
    as_text,
)
from kletter_hpc.stages.translate.stages import read_shards


@dataclass
class Document:
    """A translated or rejected document, together with its source text."""

    source: str | None
    """The source text, or None if it was not asked for."""
    text: str | None
    """The translation or, if the document was rejected, the last output for the chunk that failed."""
    reason: str | None
    """The reason why the document was rejected, or None if it was translated."""
    record: dict[str, Any]
    """The document's record, as it is stored in translated/ or rejected/."""
    proxy_score: float | None = None
    teacher_score: float | None = None
    teacher_worst: float | None = None
    """The teacher's score of the document's worst window."""


def source_reader(run: RunFolder, shard: str) -> Callable[[Origin], str]:
    """Return a function that gives the source of a record of this shard. It reads only the parts that it needs."""

    @cache
    def opened() -> tuple[ShardReader, dict[str, int]]:
        index = read_index(run.corpus)
        return ShardReader(run.corpus, index.shards[shard]), index.file_starts()

    def source_of(origin: Origin) -> str:
        reader, starts = opened()
        return reader.input_row(starts, origin.file, origin.row).text

    return source_of


def _as_documents(
    run: RunFolder, shard: str, manifest: ShardManifest, lines: Iterable[bytes], sources: bool = True
) -> Iterator[Document]:
    source_of, recipe_name = source_reader(run, shard), recipe_namer(run)
    for record in map(from_json, lines):
        if "reason" in record:
            yield Document(record["source"], record["last_attempt"], record["reason"], record)
        else:
            record.setdefault("model", manifest.default_model)
            record["recipe"] = recipe_name(record.get("recipe", ""), record["model"])
            yield Document(source_of(Origin(**record["origin"])) if sources else None, record["text"], None, record)


def all_documents(run: RunFolder, sources: bool, rejected: bool) -> Iterator[Document]:
    """Yield the finished shards' translated documents or, with `rejected`, their rejected ones."""
    scored = {} if rejected else SCORE.results(run)
    columns = ["proxy_score", *(TEACHER_COLUMNS if run.config.teacher_scores_all else ())]
    for shard, manifest in read_shards(run).items():
        lines = manifest.lines(run, REJECTED if rejected else TRANSLATED)
        scores = {name: read_scores(run, scored[shard], name) for name in columns if shard in scored}
        for number, document in enumerate(_as_documents(run, shard, manifest, lines, sources)):
            for name, values in scores.items():
                setattr(document, name, values[number])
            yield document


def find_documents(run: RunFolder, id: str | None, reason: str | None, count: int, seed: int) -> list[Document]:
    """Return up to `count` documents: those with this id, or else a random sample, limited to `reason` if given."""
    if not (manifests := read_shards(run)):
        raise KletterError(f"{run.path} has no finished shard yet")
    if id is not None:
        found = _by_id(run, manifests, id, count)
    else:
        found = _sample(run, manifests, reason, count, random.Random(seed))
    if not found:
        known = sorted({name for manifest in manifests.values() for name in manifest.rejected | manifest.warnings})
        wanted = (
            f"the id '{id}'" if id is not None else f"the reason '{reason}' (there are: {', '.join(known) or 'none'})"
        )
        raise KletterError(f"no document in the finished shards has {wanted}")
    return found


def _by_id(run: RunFolder, manifests: dict[str, ShardManifest], id: str, count: int) -> list[Document]:
    identify = msgspec.json.Decoder(Identified).decode
    found: list[Document] = []
    for shard, manifest in manifests.items():
        lines = (line for name in (TRANSLATED, REJECTED) for line in manifest.lines(run, name))
        found += _as_documents(run, shard, manifest, (line for line in lines if as_text(identify(line).id) == id))
        if len(found) >= count:
            break
    return found[:count]


def _sample(
    run: RunFolder, manifests: dict[str, ShardManifest], reason: str | None, count: int, rng: random.Random
) -> list[Document]:
    """Draw documents at random. The manifests say how many each shard has, so only the drawn shards are read."""
    is_reject = reason == "any" or any(reason in manifest.rejected for manifest in manifests.values())

    def size(manifest: ShardManifest) -> int:
        if reason is None:
            return manifest.translated
        counts = manifest.rejected if is_reject else manifest.warnings
        return sum(counts.values()) if reason == "any" else counts.get(reason, 0)

    def matches(line: bytes) -> bool:
        if reason in (None, "any"):
            return True
        return reason == from_json(line)["reason"] if is_reject else reason in from_json(line)["warnings"]

    total = sum(map(size, manifests.values()))
    drawn, before = rng.sample(range(total), min(count, total)), 0
    found: list[Document] = []
    for shard, manifest in manifests.items():
        if wanted := {number - before for number in drawn if 0 <= number - before < size(manifest)}:
            lines = islice(filter(matches, manifest.lines(run, REJECTED if is_reject else TRANSLATED)), max(wanted) + 1)
            found += _as_documents(
                run, shard, manifest, (line for number, line in enumerate(lines) if number in wanted)
            )
        before += size(manifest)
    return found
