"""Learning from the teacher's scores which words and short phrases mark good translations, and which bad ones."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from kletter_hpc.stages.quality.features import Columns
from kletter_hpc.stages.quality.scan import Floats, Scan

_SLOT_BITS = 21
_SIZES = (1, 2, 3)
_MEANINGS = ("known", "familiarity", "odds", "only_in_bad")

Bags = list[sparse.csr_matrix]
"""One sparse matrix per phrase length, with a row for each text that marks the hashed phrases in it."""


def bags(scan: Scan) -> Bags:
    """Return which phrases of one, two and three tokens each text holds."""
    matrices = []
    for size in _SIZES:
        hashes, owners = scan.grams(size)
        keys = np.sort((owners << _SLOT_BITS) | (hashes >> np.uint64(64 - _SLOT_BITS)).astype(np.intp))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        starts = np.searchsorted(keys, np.arange(scan.size + 1) << _SLOT_BITS)
        slots = (keys & ((1 << _SLOT_BITS) - 1)).astype(np.int32)
        matrices.append(
            sparse.csr_matrix((np.ones(len(keys), np.float32), slots, starts), (scan.size, 1 << _SLOT_BITS))
        )
    return matrices


def stacked(batches: Iterable[Bags]) -> Bags:
    """Join the bags of several batches of texts."""
    return [sparse.vstack(each, "csr") for each in zip(*batches, strict=True)]


def rows(matrices: Bags, chosen: NDArray[np.bool_]) -> Bags:
    """Return the bags of only the chosen texts."""
    return [matrix[chosen] for matrix in matrices]


def _normalised(matrices: Bags) -> sparse.csr_matrix:
    """Return the bags of words and of pairs as one matrix whose rows have unit length."""
    matrix = sparse.hstack(matrices[:2], "csr")
    matrix.data /= np.sqrt(np.repeat(counts := np.diff(matrix.indptr), counts), dtype=np.float32)
    return matrix


class PhraseModel:
    """A ridge regression on words and pairs, with counts of the good and the bad documents that hold each phrase."""

    def __init__(self, weights: Floats, counts: NDArray[np.uint8], mean: Floats) -> None:
        self.arrays = {"weights": weights, "counts": counts, "mean": mean}
        # Both counts are packed into one number, so that a phrase needs only one look-up.
        self._counts = [each[0].astype(np.uint16) << 8 | each[1] for each in counts]
        good, bad = np.divmod(np.arange(1 << 16), 256)
        self._meanings = np.stack(
            [good > 0, np.log1p(good), np.log((good + 1) / (bad + 1)), (good == 0) & (bad > 0)], 1
        )

    @classmethod
    def fit(cls, matrices: Bags, scores: Floats, groups: NDArray[np.intp]) -> PhraseModel:
        """Return a model that is fitted to the scores. A document counts as good if it scores above the median."""
        matrix = _normalised(matrices)
        used, matrix.indices = _renumbered(matrix.indices, matrix.shape[1])
        matrix = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), (len(scores), len(used)))
        weights = np.zeros(2 << _SLOT_BITS, np.float32)
        weights[used] = lsqr(matrix, (scores - scores.mean()).astype(np.float32), damp=1, iter_lim=25)[0]
        good = scores > np.median(scores)
        counts = [[_groups_holding(each, groups, side) for side in (good, ~good)] for each in matrices]
        return cls(weights, np.array(counts), np.array(scores.mean()))

    def columns(self, matrices: Bags) -> Columns:
        """Return the phrase features by name, with one value per text."""
        weights, sizes = self.arrays["weights"].reshape(2, -1), [np.diff(matrix.indptr) for matrix in matrices]
        ridge = (matrices[0] @ weights[0] + matrices[1] @ weights[1]) / np.sqrt(np.maximum(sizes[0] + sizes[1], 1))
        columns: Columns = {"phrase_regression": ridge + self.arrays["mean"]}
        for size, matrix, counts, phrases_per_text in zip(_SIZES, matrices, self._counts, sizes, strict=True):
            by_counts = sparse.csr_matrix(
                (matrix.data, counts.take(matrix.indices), matrix.indptr), (len(phrases_per_text), 1 << 16)
            )
            means = (by_counts @ self._meanings) / np.maximum(phrases_per_text, 1)[:, None]
            columns |= {f"phrases_of_{size}_{name}": mean for name, mean in zip(_MEANINGS, means.T, strict=True)}
        return columns


def _renumbered(indices: NDArray[np.int32], size: int) -> Sequence[NDArray[np.int32]]:
    """Return the distinct indices, and each index's position among them."""
    present = np.zeros(size, bool)
    present[indices] = True
    return np.flatnonzero(present).astype(np.int32), (np.cumsum(present, dtype=np.int32) - 1)[indices]


def _groups_holding(
    matrix: sparse.csr_matrix, groups: NDArray[np.intp], chosen: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Return for each phrase how many groups hold it in a chosen document, up to 255.

    Counting groups makes many translations of one source count once.
    """
    members = sparse.csr_matrix(
        (np.ones(chosen.sum(), np.float32), (groups[chosen], np.flatnonzero(chosen))), (groups.max() + 1, len(groups))
    )
    return np.minimum(np.bincount((members @ matrix).indices, minlength=matrix.shape[1]), 255).astype(np.uint8)
