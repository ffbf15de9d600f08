"""run.json: a config with everything that it points to resolved."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.hub import Model, resolve
from kletter_hpc.config import Config
from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.store.record import Record


class Frozen(Record):
    kind: Literal["run", "redo", "tune", "cascade"] = "run"
    config: Config
    models: dict[str, Model]
    prompt: str
    input_root: Path
    prepare_tasks: dict[str, list[InputFile]]
    redo_below: float | None = None
    """Of a redo: the proxy score under which a document is translated again."""
    candidates: dict[str, "Frozen | str"] = Field(default={})
    """Of trials: the settings of each, or why they cannot run."""
    corpus_scale: float = 1
    """Of trials: the size of the whole input over that of the files which they sample."""

    def detokenizer(self) -> Path:
        """Pinned if the corpus's first rows hold token ids, and else fetched when a later row does."""
        pinned = self.models.get("input.detokenizer")
        return (pinned or resolve(self.config.input.detokenizer, self.config.folder)).path

    @property
    def language_model(self) -> Path | None:
        model = self.models.get("checks.language_model")
        return model.path if model else None

    @property
    def corpus_tokenizer(self) -> Model:
        """What the records' token counts are in. A redo keeps its parent's, whatever its own engine."""
        return self.models.get("redo.tokenizer") or self.models["engine.tokenizer"]

    @property
    def index_task(self) -> str:
        return fingerprint(list(self.prepare_tasks), self.config.translate.shard_tokens)


class Corpus(BaseModel):
    """What an arm trains on: the token files of a split, or outside files that are yet to be tokenised."""

    digest: str
    """The same for arms that share a corpus."""
    train: list[Path] = Field(default=[])
    validation: list[Path] = Field(default=[])
    root: Path = Path()
    inputs: list[InputFile] = Field(default=[])


class Experiment(Record):
    kind: Literal["ablate"] = "ablate"
    config: AblationConfig
    models: dict[str, Model]
    end_token: int
    corpora: dict[str, Corpus]
    """By arm."""
    tasks_digest: str
    """Of the files under evaluate.include_path."""


Settings = Frozen | Experiment


class _Kind(Record):
    kind: str = "run"


def parse_settings(content: bytes, origin: Path) -> Settings:
    return (Experiment if _Kind.parse(content, origin).kind == "ablate" else Frozen).parse(content, origin)
