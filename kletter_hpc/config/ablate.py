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
    """The [model] table, which describes the model that every arm trains."""

    name: str = "Qwen/Qwen3-0.6B-Base"
    """The Hub name or folder of the model whose `config.json` gives the architecture. The weights start at random."""
    tokenizer: str | None = None
    """The Hub name or folder of the tokenizer; by default the model's."""
    end_token: str | None = None
    """The token that ends each document; by default the tokenizer's end-of-text token."""
    overrides: dict[str, Any] = Field(default={})
    """Keys of the model's `config.json` to change."""


class ArmConfig(Table):
    """One [arms.NAME] table. An arm is one of the training corpora that the ablation compares."""

    run: str | None = None
    """A run folder whose Megatron files are trained on."""
    split: str | None = None
    """The name of the split of `run` to train on."""
    paths: Paths | None = None
    """An outside corpus to train on instead of a run's split: files, folders or globs, as in `input.paths`."""
    text_field: str = "text"
    """The field that holds the text of an outside corpus, as in `input.text_field`."""
    branch_from: str | None = None
    """The arm to anneal from: training starts at its checkpoint of `train.branch_step`, optimiser included."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.run is None) != (self.split is None) or (self.run is None) == (self.paths is None):
            raise ValueError("an arm needs exactly one corpus: give either both run and split, or paths")
        return self


class TrainConfig(Table):
    """The [train] table, whose settings apply to every arm."""

    tokens: PositiveInt
    """The number of tokens that every arm trains on, rounded down to whole steps."""
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = Field(default=[1, 2, 3])
    """The seeds to train each arm with. A seed sets the initial weights and the order of the data. With only one, the
    noise of training is unknown.
    """
    sequence_length: Annotated[int, Field(ge=8)] = 4096
    """Documents are packed into sequences of this many tokens."""
    batch_size: PositiveInt = 512
    """The number of sequences in a step, over all GPUs."""
    learning_rate: PositiveFloat = 3e-4
    """The peak learning rate of AdamW."""
    final_rate_share: Share = 0.1
    """The learning rate at the end of the cosine schedule, as a share of the peak."""
    warmup_share: Share = 0.05
    """The share of the steps over which the learning rate warms up."""
    weight_decay: NonNegativeFloat = 0.1
    """The weight decay of AdamW. It does not apply to norms and biases."""
    adam_beta2: Share = 0.95
    """The second beta of AdamW. The first is 0.9, and gradients are clipped at 1."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """The precision of training: `bf16` is mixed precision, and `fp32` is full precision."""
    branch_step: PositiveInt | None = None
    """The step at which annealing arms leave their parent. They go on to the same last step, on the same schedule."""
    validation_tokens: PositiveInt = 4_000_000
    """The most tokens to use from each corpus's validation set."""
    micro_batch_size: PositiveInt = 4
    """The most sequences on one GPU at once. It may be changed when training resumes."""
    nodes: PositiveInt = 1
    """The number of nodes of one training task on SLURM. A change applies from the task's next submission."""
    checkpoint_minutes: NonNegativeFloat = 10
    """The minutes between checkpoints, and so the most training that a killed task loses. It may be changed when
    training resumes.
    """

    @property
    def steps(self) -> int:
        return self.tokens // (self.batch_size * self.sequence_length)

    @model_validator(mode="after")
    def _has_steps(self) -> Self:
        if not self.steps:
            raise ValueError("tokens is less than one step; raise it to at least batch_size x sequence_length")
        if self.branch_step and self.branch_step >= self.steps:
            raise ValueError(f"branch_step must lie before the last step, which is {self.steps}")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ from one another")
        return self


class EvaluateConfig(Table):
    """The [evaluate] table, which says how lm-eval tests the trained models."""

    tasks: dict[str, str] = Field(default=GERMAN_TASKS)
    """The lm-eval task or group for each column of the results. Its metric is `acc_norm` or else `acc`; `task:metric`
    names another.
    """
    shots: NonNegativeInt = 5
    """The number of solved examples before each question."""
    include_path: str | None = None
    """A folder with lm-eval task files of your own."""
    batch_size: PositiveInt = 8
    """The batch size of lm-eval."""


class AblationCluster(Cluster):
    """The [slurm] table of an ablation."""

    tokenize: Resources = Resources()
    """The resources that differ for the tokenize stage."""
    train: Resources = Resources()
    """The resources that differ for training."""
    evaluate: Resources = Resources()
    """The resources that differ for the evaluate stage."""


class AblationConfig(SiteConfig):
    """The whole config of an ablation, which trains the same model on several corpora and compares the results."""

    model: ModelConfig = ModelConfig()
    arms: Annotated[dict[str, ArmConfig], Field(min_length=1)]
    train: TrainConfig
    evaluate: EvaluateConfig = EvaluateConfig()
    slurm: AblationCluster = AblationCluster()

    def first_step(self, arm: str) -> int:
        """Return the step at which an arm's training starts, which is 0 unless it branches from another arm."""
        return (self.train.branch_step or 0) if self.arms[arm].branch_from else 0

    def branch_point(self, arm: str) -> int | None:
        """Return the step whose checkpoint an arm must keep for the arms that branch from it, or None if none does."""
        return self.train.branch_step if any(other.branch_from == arm for other in self.arms.values()) else None

    def tokens_needed(self, arm: str) -> int:
        """Return the number of tokens that an arm's corpus must supply."""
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
                raise ValueError(
                    f"arms.{name} has the same corpus as the arm it branches from, so it would see documents twice; "
                    "give it another corpus, or remove it, since the parent already serves as the control"
                )
        return self
