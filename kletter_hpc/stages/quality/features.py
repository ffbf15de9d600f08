"""The features of the proxy, the small model that learns to predict the teacher's quality scores.

They come from the translation itself, and from the signals that the translate stage stored about it and its source.
"""

from compression import zstd
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.stages.quality import scan as kinds
from kletter_hpc.stages.quality.scan import Floats, Scan
from kletter_hpc.text.langid import load_identifier
from kletter_hpc.text.languages import Language
from kletter_hpc.text.signals import SIDE, SIGNALS

Columns = dict[str, Floats]

# Identifying the language is the slowest feature, so it sees a sample. The share of common words covers the rest.
_SAMPLED_CHARACTERS = 300
_PLAINLY_TARGET = 0.2


def _share(part: NDArray[Any], whole: Floats) -> Floats:
    return part / np.maximum(whole, 1)


class TextFeatures:
    """Computes the features that need only the translation."""

    def __init__(self, source: Language, target: Language, language_model: Path | None) -> None:
        self._target, self._identifier = target.code, load_identifier(language_model)
        lists = {"target_words": target.common_words, "source_words": source.common_words - target.common_words}
        lists |= {
            "stops": frozenset("."),
            "commas": frozenset(","),
            "plain_quotes": frozenset('"'),
            "quotes": frozenset("„“«»"),
        }
        # The table is indexed by the low bits of a token's hash, and has one bit for each list.
        self._lists, self._bits = list(lists), np.zeros(1 << 20, np.uint8)
        for bit, words in enumerate(lists.values()):
            self._bits[(Scan([" ".join(words)]).tokens & np.uint64(len(self._bits) - 1)).astype(np.intp)] |= 1 << bit

    def columns(self, scan: Scan, *, paper_only: bool) -> Columns:
        """Return each feature by name, with one value per text. `paper_only` keeps to the paper's features."""
        repetition = [scan.repetition(size) for size in (1, 2, 3)]
        words, distinct, commonest = repetition[0]
        characters = scan.lengths.astype(np.float64)
        bits = self._bits.take((scan.tokens & np.uint64(len(self._bits) - 1)).astype(np.intp))
        # The identifier is skipped for a text full of the target's common words, where it would add nothing.
        clearly_target = (_share(scan.per_text(scan.owners[bits & 1 > 0]), words) >= _PLAINLY_TARGET) & (not paper_only)
        languages = [
            {self._target: 1.0} if sure else self._identify(text)
            for text, sure in zip(scan.texts, clearly_target, strict=True)
        ]
        paper = {
            "is_target_language": np.array([next(iter(each), None) == self._target for each in languages], np.float64),
            "language_confidence": np.array([each.get(self._target, 0) for each in languages]),
            "characters": characters,
            "words": words,
            "lexical_diversity": _share(distinct, words),
            "repeated_pairs": _share(repetition[1][0] - repetition[1][1], repetition[1][0]),
            "repeated_triples": _share(repetition[2][0] - repetition[2][1], repetition[2][0]),
            "word_length": _share(scan.classes[:, : kinds.DIGIT + 1].sum(1), words),
            "letters": _share(scan.classes[:, : kinds.UPPER + 1].sum(1), characters),
            "digits": _share(scan.classes[:, kinds.DIGIT], characters),
            "punctuation": _share(scan.classes[:, kinds.PUNCTUATION], characters),
            "newlines": _share(scan.classes[:, kinds.NEWLINE], characters),
        }
        if paper_only:
            return paper
        tokens = {
            "capitalised": scan.token_classes == kinds.UPPER,
            "long_words": scan.token_lengths > 12,
            "short_words": (scan.token_lengths < 3) & scan.is_word,
        } | {name: bits & (1 << bit) > 0 for bit, name in enumerate(self._lists)}
        doubled = (scan.tokens[1:] == scan.tokens[:-1]) & (scan.owners[1:] == scan.owners[:-1])
        compress = partial(zstd.ZstdCompressor(level=1).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
        return (
            paper
            | {name: _share(scan.per_text(scan.owners[where]), words) for name, where in tokens.items()}
            | {
                "upper_case": _share(scan.classes[:, kinds.UPPER], characters),
                "symbols": _share(scan.classes[:, kinds.OTHER], characters),
                "doubled": _share(scan.per_text(scan.owners[1:][doubled]), words),
                "commonest_word": _share(commonest, words),
                "commonest_pair": _share(repetition[1][2], words),
                "commonest_triple": repetition[2][2],
                "root_diversity": _share(distinct, np.sqrt(words)),
                "compression": _share(
                    np.array([len(compress(text.encode())) for text in scan.texts], np.float64), characters
                ),
                "ends_mid_sentence": np.array([text.rstrip()[-1:].isalnum() for text in scan.texts], np.float64),
            }
        )

    def _identify(self, text: str) -> dict[str, float]:
        start = max(0, (len(text) - _SAMPLED_CHARACTERS) // 2)
        return self._identifier.languages(text[start : start + _SAMPLED_CHARACTERS])


def pair_columns(signals: Floats) -> Columns:
    """Return the features that compare each translation with its source, from one row of signals per document."""
    counts = dict(zip(SIGNALS, signals.T, strict=True))
    ratios = {
        f"ratio_of_{name}": np.log((counts[f"target_{name}"] + 1) / (counts[f"source_{name}"] + 1)) for name in SIDE
    }
    source = {
        f"source_{name}_per_word": _share(counts[f"source_{name}"], counts["source_words"])
        for name in SIDE
        if name != "words"
    }
    return ratios | source | {
        "source_characters": counts["source_characters"],
        "copied_words": counts["copied"],
        "copied_share": _share(counts["copied"], counts["lower_case"]),
        "numbers_kept": (counts["numbers_kept"] + 1) / (counts["source_numbers"] + 1),
        "names_kept": (counts["names_kept"] + 1) / (counts["names"] + 1),
        "names_lost": counts["names"] - counts["names_kept"],
        "cognates": (counts["cognates"] + 0.5) / (counts["long"] + 1),
        "same_ending": np.minimum(counts["same_ending"], 1),
        "more_sentences": counts["target_sentences"] - counts["source_sentences"],
        "ratio_of_diversity": ratios["ratio_of_distinct"] - ratios["ratio_of_words"],
    }  # fmt: skip
