"""Finding out from the keys which rows an instalment has chosen."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.stages.instalments import Instalment
from kletter_hpc.stages.prepare.keys import Keys, read_keys
from kletter_hpc.stages.prepare.records import KEYS, Draw, Rule
from kletter_hpc.stages.prepare.shards import Index, shard_name
from kletter_hpc.stages.prepare.stages import DEDUPLICATE, DRAW, SCAN, deduplicate_tasks, scan_tasks
from kletter_hpc.stages.run import RunFolder

Mask = NDArray[np.bool_]


def read_draw(run: RunFolder, instalment: Instalment) -> Draw:
    return Draw.read(run.manifest(DRAW.name, instalment.key))


def candidates(run: RunFolder, instalment: Instalment, group_starts: list[int], start: int, end: int) -> Iterator[Keys]:
    """Yield the keys of the rows from `start` to `end` that `where` and `deduplicate` have left, in no fixed order."""
    if tasks := deduplicate_tasks(run, instalment):
        results = DEDUPLICATE.results(run)
        for task in tasks:
            yield from read_keys(
                (results.get(task) or DEDUPLICATE.result(run, task)).file(run, KEYS), "row", start, end
            )
        return
    for task, (first, last) in zip(scan_tasks(run, instalment), pairwise(group_starts), strict=True):
        if first < end and start < last:
            for keys in read_keys(SCAN.result(run, task).file(run, KEYS), "row", start - first, end - first):
                keys["row"] += first
                yield keys


def chosen_keys(run: RunFolder, instalment: Instalment, draw: Draw, start: int, end: int) -> Iterator[Keys]:
    """Yield the keys of the rows from `start` to `end` that this instalment takes in, in no fixed order."""
    for keys in candidates(run, instalment, draw.group_starts, max(start, draw.first_row), end):
        yield keys[admitted(keys, draw.rules[-1:]) & ~admitted(keys, draw.rules[:-1])]


def input_rows(run: RunFolder, index: Index, name: str) -> Iterator[int]:
    """Return the numbers of the input rows that belong in a shard. They follow from the keys, not from its parts."""
    shard = index.shards[name]
    if not (instalment := run.settings.instalments[shard.instalment]).choice:
        return iter(range(shard.first_row, shard.first_row + shard.rows))
    following = index.shards.get(shard_name(int(name) + 1))
    end = following.first_row if following and following.instalment == shard.instalment else index.rows
    blocks = chosen_keys(run, instalment, read_draw(run, instalment), shard.first_row, end)
    return map(int, np.sort(np.concatenate([np.zeros(0, np.int64), *(keys["row"].copy() for keys in blocks)])))


def admitted(keys: Keys, rules: list[Rule]) -> Mask:
    """Return a mask of the rows that at least one of the rules admits."""
    mask = np.zeros(len(keys), bool)
    for rule in rules:
        fits = True if rule.cut is None else priorities(keys) < np.bytes_(bytes.fromhex(rule.cut))
        mask |= (keys["row"] < rule.end_row) & (keys["chance"] < int(rule.sample * 2**64)) & fits
    return mask


def priorities(keys: Keys) -> NDArray[np.bytes_]:
    """Return a byte string for each row. They sort as rows enter a token budget: by rank, and then by chance."""
    # The bits of a float sort like the float once those of a negative one are inverted.
    bits = (0.0 - keys["rank"]).view(np.uint64)
    highest_rank_first = np.where(bits >> np.uint64(63), ~bits, bits | np.uint64(1 << 63))
    columns = np.stack([highest_rank_first, keys["chance"], keys["row"].astype(np.uint64)], axis=1)
    return columns.astype(">u8").view("S24")[:, 0]
