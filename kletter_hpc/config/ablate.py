"""The config of `kletter ablate`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kletter_hpc.config.schema import Paths
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.config.slurm import Cluster, Resources
from kletter_hpc.config.table import Table

GERMAN_TASKS = {
    "MMLU": "global_mmlu_de",
    "PIQA": "global_piqa_nonparallel_cloze_deu_latn",
    "HellaSwag": "hellaswag_de",
    "ARC-C": "arc_de",
}
Share = Annotated[float, Field(ge=0, le=1)]


class ModelConfig(Table):
    name: str = "Qwen/Qwen3-0.6B-Base"
    """Hub name or folder whose `config.json` gives the architecture. The weights start at random."""
    tokenizer: str | None = None
    """Hub name or folder of the tokenizer; by default the model's."""
    end_token: str | None = None
    """Ends each document; by default the tokenizer's end-of-text token."""
    overrides: dict[str, Any] = Field(default={})
    """Keys of that `config.json` to change."""


class ArmConfig(Table):
    run: str | None = None
    """A run folder whose Megatron files are trained on."""
    split: str | None = None
    """The name of its split."""
    paths: Paths | None = None
    """Or an outside corpus: files, folders or globs, as in `input.paths`."""
    text_field: str = "text"
    """Of an outside corpus, as in `input.text_field`."""
    branch_from: str | None = None
    """Anneal: start from this arm's checkpoint at `train.branch_step`, optimiser included."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.run is None) != (self.split is None) or (self.run is None) == (self.paths is None):
            raise ValueError("give run and split, or paths")
        return self


class TrainConfig(Table):
    tokens: PositiveInt
    """The budget of every arm, rounded down to whole steps."""
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = Field(default=[1, 2, 3])
    """Each decides the first weights and the order of the data. With one, the noise of training is unknown."""
    sequence_length: Annotated[int, Field(ge=8)] = 4096
    """Documents are packed into sequences of this many tokens."""
    batch_size: PositiveInt = 512
    """Sequences in a step, over all GPUs."""
    learning_rate: PositiveFloat = 3e-4
    """The peak, for AdamW."""
    final_rate_share: Share = 0.1
    """Where the cosine ends, as a share of the peak."""
    warmup_share: Share = 0.05
    """Of the steps."""
    weight_decay: NonNegativeFloat = 0.1
    """Not of norms and biases."""
    adam_beta2: Share = 0.95
    """The first beta is 0.9, and gradients are clipped at 1."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """Mixed or full precision."""
    branch_step: PositiveInt | None = None
    """Where annealing arms leave their parent. They go on to the same last step, on the same schedule."""
    validation_tokens: PositiveInt = 4_000_000
    """Most tokens of each corpus's validation set."""
    micro_batch_size: PositiveInt = 4
    """Most sequences on one GPU at once. It may change between attempts, like the two keys below."""
    nodes: PositiveInt = 1
    """Nodes of one training task on SLURM, from its next submission on."""
    checkpoint_minutes: NonNegativeFloat = 10
    """A kill costs at most this much training."""

    @property
    def steps(self) -> int:
        return self.tokens // (self.batch_size * self.sequence_length)

    @model_validator(mode="after")
    def _has_steps(self) -> Self:
        if not self.steps:
            raise ValueError("tokens is less than one step of batch_size x sequence_length")
        if self.branch_step and self.branch_step >= self.steps:
            raise ValueError(f"branch_step must lie before the last step, which is {self.steps}")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ")
        return self


class EvaluateConfig(Table):
    tasks: dict[str, str] = Field(default=GERMAN_TASKS)
    """By column, a task or group of lm-eval. Its metric is `acc_norm` or else `acc`; `task:metric` names another."""
    shots: NonNegativeInt = 5
    """Examples before each question."""
    include_path: str | None = None
    """A folder with task files of your own."""
    batch_size: PositiveInt = 8
    """Of lm-eval."""


class AblationCluster(Cluster):
    tokenize: Resources = Resources()
    """Overrides for one stage."""
    train: Resources = Resources()
    """Overrides for one stage."""
    evaluate: Resources = Resources()
    """Overrides for one stage."""


class AblationConfig(SiteConfig):
    model: ModelConfig = ModelConfig()
    arms: Annotated[dict[str, ArmConfig], Field(min_length=1)]
    train: TrainConfig
    evaluate: EvaluateConfig = EvaluateConfig()
    slurm: AblationCluster = AblationCluster()

    def first_step(self, arm: str) -> int:
        return (self.train.branch_step or 0) if self.arms[arm].branch_from else 0

    def branch_point(self, arm: str) -> int | None:
        """The step whose checkpoint it keeps for its branches."""
        return self.train.branch_step if any(own.branch_from == arm for own in self.arms.values()) else None

    def tokens_needed(self, arm: str) -> int:
        return (self.train.steps - self.first_step(arm)) * self.train.batch_size * self.train.sequence_length

    @model_validator(mode="after")
    def _arms_fit(self) -> Self:
        for name, arm in self.arms.items():
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,60}", name, re.A):
                raise ValueError(f"an arm cannot be named '{name}'; use letters, digits and . _ -")
            if arm.branch_from is None:
                continue
            parent = self.arms.get(arm.branch_from)
            if parent is None or parent.branch_from:
                raise ValueError(f"arms.{name}.branch_from must name an arm that is trained from scratch")
            if not self.train.branch_step:
                raise ValueError(f"arms.{name} branches, so train.branch_step must say where")
            if arm.model_copy(update={"branch_from": None}) == parent:
                raise ValueError(f"arms.{name} would see its parent's documents twice; the parent is the control")
        return self
