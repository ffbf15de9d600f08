"""Reading an arm's token files as training sequences.

A sequence depends only on its number and the seed, so training can resume anywhere, on any number of GPUs.
"""

import resource
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.gather import own_copy
from kletter_hpc.experiments.ablate.records import Training
from kletter_hpc.experiments.ablate.stages import TOKENIZE, tokenized_as
from kletter_hpc.text.megatron import read_tokens


class Sequences:
    """A dataset that shuffles the documents by a seed, joins them, and cuts them into sequences of equal length."""

    def __init__(self, paths: list[Path], length: int, seed: int, most: int, first: int = 0) -> None:
        """Number the sequences from `first`, which is where an annealing arm joins its parent's training."""
        self._length, self._first = length, first
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each memory map keeps a file open.
        self._tokens, lengths = zip(*map(read_tokens, paths), strict=True)
        order = np.random.default_rng(seed).permutation(sum(map(len, lengths)))
        self._files = np.repeat(np.arange(len(paths), dtype=np.int32), [len(sizes) for sizes in lengths])[order]
        self._file_ends = np.concatenate([sizes.cumsum(dtype=np.int64) for sizes in lengths])[order]
        self._ends = np.concatenate(lengths)[order].cumsum(dtype=np.int64)
        self._count = min(most, first + int(self._ends[-1]) // length)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> dict[str, NDArray[np.int64]]:
        if not 0 <= number < self._count:
            raise IndexError(number)
        position = max(number - self._first, 0) * self._length
        end, pieces = position + self._length, []
        while position < end:
            document = np.searchsorted(self._ends, position, "right")
            start = self._file_ends[document] - (self._ends[document] - position)
            size = min(end, self._ends[document]) - position
            pieces.append(self._tokens[self._files[document]][start : start + size])
            position += size
        tokens = np.concatenate(pieces).astype(np.int64)
        return {"input_ids": tokens, "labels": tokens}


def training_data(run: AblationFolder, training: Training) -> Sequences:
    config = run.config
    last, first = (step * config.train.batch_size for step in (config.train.steps, config.first_step(training.arm)))
    sequences = Sequences(_paths(run, training.arm, "train"), config.train.sequence_length, training.seed, last, first)
    assert len(sequences) == last, "an arm with too little is refused"
    return sequences


def validation_data(run: AblationFolder, arm: str) -> Sequences:
    train = run.config.train
    most = max(1, train.validation_tokens // train.sequence_length)
    return Sequences(_paths(run, arm, "validation"), train.sequence_length, 0, most)


def _paths(run: AblationFolder, arm: str, part: str) -> list[Path]:
    if not (corpus := run.settings.corpora[arm]).inputs:
        return [own_copy(run, path) for path in getattr(corpus, part)]
    paths = (file.locate(run) for file in TOKENIZE.result(run, tokenized_as(run, arm)).files)
    return [path for path in paths if path.match(f"{part}-*.bin")]
