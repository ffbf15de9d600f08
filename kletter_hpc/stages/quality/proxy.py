"""The proxy, a CatBoost model that predicts the teacher's score from cheap features, and its stored files."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import sha256
from kletter_hpc.common.hub import Model
from kletter_hpc.stages.quality import phrases
from kletter_hpc.stages.quality.features import Columns, TextFeatures, pair_columns
from kletter_hpc.stages.quality.phrases import Bags, PhraseModel
from kletter_hpc.stages.quality.records import ProxyDescription
from kletter_hpc.stages.quality.scan import Floats, Scan
from kletter_hpc.text.languages import language
from kletter_hpc.text.signals import SIGNALS

FILES = ("score.cbm", "rank.cbm", "tables.npz", "proxy.json")
BATCH_CHARACTERS = 200_000
"""The size of a batch, which is small enough for its arrays to stay in the CPU's cache."""


class Extractor:
    """An extractor of the features that one kind of proxy uses."""

    def __init__(self, kind: str, source: str, target: str, identifier: Model | None) -> None:
        self.kind, self.source, self.target = kind, source, target
        self.identifier = identifier.name if identifier else "built-in"
        self.identifier_digest = identifier.digest if identifier else f"py3langid {version('py3langid')}"
        self._text = TextFeatures(
            language(source, source), language(target, target), identifier.path if identifier else None
        )

    def extract(self, texts: Sequence[str], signals: Sequence[Sequence[int]]) -> tuple[Columns, Bags]:
        """Return the texts' feature columns and bags of phrases. Only a `paired` proxy uses the signals."""
        scan = Scan(texts)
        columns = self._text.columns(scan, paper_only=self.kind == "paper")
        if self.kind == "paired":
            columns |= pair_columns(np.array(signals, np.float64))
        return columns, [] if self.kind == "paper" else phrases.bags(scan)


@dataclass
class Regressor:
    """A blend of a model of the score and a model of its rank, which separates good translations that score alike."""

    score: Any
    rank: Any
    quantiles: Floats
    phrases: PhraseModel | None

    def predict(self, columns: Columns, bags: Bags) -> Floats:
        matrix = matrix_of(columns | (self.phrases.columns(bags) if self.phrases else {}))
        score, rank = (model.predict(matrix, thread_count=1) for model in (self.score, self.rank))
        rank = np.clip(rank, 0, 1)
        by_rank = np.interp(rank, np.linspace(0, 1, len(self.quantiles)), self.quantiles)
        return np.clip((1 - rank) * score + rank * by_rank, self.quantiles[0], self.quantiles[-1])

    def save(self, folder: Path) -> dict[str, str]:
        """Write the models and tables into the folder, and return each file's checksum."""
        self.score.save_model(str(folder / "score.cbm"))
        self.rank.save_model(str(folder / "rank.cbm"))
        arrays: dict[str, Any] = self.phrases.arrays if self.phrases else {}
        np.savez_compressed(folder / "tables.npz", quantiles=self.quantiles, **arrays)
        return {name: sha256(folder / name) for name in FILES[:-1]}


def matrix_of(columns: Columns) -> Floats:
    return np.stack(list(columns.values()), 1).astype(np.float32)


def describe(folder: Path) -> ProxyDescription:
    """Read the description of the proxy in this folder."""
    if not (folder / "proxy.json").exists():
        raise KletterError(f"{folder} holds no proxy; `kletter proxy train` makes one, and a run leaves one in proxy/")
    return ProxyDescription.read(folder / "proxy.json")


class Proxy:
    """A trained proxy, loaded from its folder and checked against its description."""

    def __init__(self, folder: Path, identifier: Model | None) -> None:
        from catboost import CatBoostRegressor

        self.description = about = describe(folder)
        self._extractor = Extractor(about.kind, about.source, about.target, identifier)
        if self._extractor.identifier_digest != about.identifier_digest:
            raise KletterError(
                f"the proxy in {folder} was trained with the language identifier {about.identifier} "
                f"({about.identifier_digest}), not {self._extractor.identifier} ({self._extractor.identifier_digest})"
            )
        for name, digest in about.file_digests.items():
            if not (folder / name).exists() or sha256(folder / name) != digest:
                raise KletterError(f"{folder / name} is missing, damaged, or from another proxy")
        tables = dict(np.load(folder / "tables.npz", allow_pickle=False))
        models = [CatBoostRegressor().load_model(str(folder / name)) for name in FILES[:2]]
        self._regressor = Regressor(
            models[0], models[1], tables.pop("quantiles"), PhraseModel(**tables) if tables else None
        )
        columns, bags = self._extractor.extract(["a"], [[1] * len(SIGNALS)])
        if list(columns | (self._regressor.phrases.columns(bags) if self._regressor.phrases else {})) != about.features:
            raise KletterError(
                f"the proxy in {folder} has other features than this kletter-hpc computes; train it again"
            )

    def score(self, texts: Sequence[str], signals: Sequence[Sequence[int]]) -> Floats:
        return self._regressor.predict(*self._extractor.extract(texts, signals))
