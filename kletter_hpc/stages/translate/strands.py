"""Cutting documents into chunks, and grouping the chunks into strands.

A chunk is the text of one request. A strand is a run of consecutive chunks of one document, translated in order so that
each gets the translation before it as context. A very long document is cut into several strands, which are translated
in parallel so that it does not hold up its shard.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from kletter_hpc.config.translate import Budget, TranslateConfig
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Shard
from kletter_hpc.stages.translate.draft import Translation
from kletter_hpc.text import protect, split
from kletter_hpc.text.chunks import Chunk, pack
from kletter_hpc.text.tokens import Counter

# A strand that starts first and is this share of one slot's work ends well before its shard does.
_SHARE_OF_A_SLOT = 0.8
_SMALL_SHARD_STRAND = 16_384


@dataclass(slots=True)
class Document:
    """A row that has been cut into chunks."""

    row: Row
    budget: Budget
    chunks: list[Chunk]
    plan: int
    """A checksum of where the row was cut."""
    given: dict[int, Translation]
    """The translations that a redo has from the run that rejected the document, by chunk number."""
    saved: dict[int, str | None] = field(default_factory=dict)
    """The chunks that earlier attempts saved, by number, each with the context for the next."""
    untranslated_share: float = 0
    """The share of its characters on which every try of this attempt has failed."""


@dataclass(slots=True)
class Strand:
    """Consecutive chunks, each of which waits for the one before."""

    document: Document
    indices: list[int]


def longest_strand(config: TranslateConfig, shard: Shard, slots: int) -> float:
    """Return a strand's length limit in source tokens. It depends on nothing that changes during a run."""
    if not config.strands:
        return math.inf
    limit = _SHARE_OF_A_SLOT * shard.tokens / slots
    # A shard too small to fill the engine gains little from short strands, and would lose its context.
    return limit if shard.rows >= 2 * slots else max(limit, _SMALL_SHARD_STRAND)


def cut_document(row: Row, tokens: int, budget: Budget, counter: Counter, protected: bool) -> Document:
    """Cut a row of so many tokens into chunks. Text between them is copied. Without prose it has one empty chunk."""
    text, whole = row.text, split.trim(row.text, 0, len(row.text))
    assert whole, "prepare rejects blank texts"
    kept = {(start, end): Translation(translation, warnings) for start, end, translation, warnings in row.kept or ()}
    spans = protect.between(text, sorted([*kept, *(protect.code_blocks(text) if protected else ())]))
    if spans == [whole] and tokens <= budget.chunk_tokens:
        chunks = [Chunk(*whole, tokens)]
    else:
        chunks = [chunk for span in spans for chunk in pack(text, span, budget.chunk_tokens, counter)]
    if protected:
        chunks = [chunk for chunk in chunks if protect.has_prose(text[chunk.start : chunk.end])]
    chunks = sorted([*chunks, *(Chunk(*span, counter.count(text[slice(*span)])) for span in kept)]) or [Chunk(0, 0, 0)]
    plan = zlib.crc32(repr([chunk[:2] for chunk in chunks]).encode())
    return Document(
        row, budget, chunks, plan, {i: kept[chunk[:2]] for i, chunk in enumerate(chunks) if chunk[:2] in kept}
    )


def strands(document: Document, limit: float) -> Iterator[Strand]:
    """Divide a document's chunks into even strands of at most about `limit` source tokens."""
    total = sum(chunk.tokens for chunk in document.chunks)
    count = math.ceil(total / max(limit, 2 * document.budget.chunk_tokens))
    numbers, before = [], 0
    for chunk in document.chunks:
        # A chunk belongs to the strand in which its middle lies.
        numbers.append((2 * before + chunk.tokens) * count // (2 * total + 1))
        before += chunk.tokens
    for _, indices in groupby(range(len(numbers)), numbers.__getitem__):
        yield Strand(document, list(indices))
