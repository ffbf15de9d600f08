"""Prints configuration.md from the config's types: `make docs`."""

import json
from typing import get_args

from pydantic import BaseModel

from kletter_hpc.config import Config
from kletter_hpc.config.ablate import AblationCluster, ArmConfig, EvaluateConfig, ModelConfig, TrainConfig
from kletter_hpc.config.release import SplitConfig
from kletter_hpc.config.slurm import SlurmConfig
from kletter_hpc.config.translate import BucketConfig
from kletter_hpc.config.variants import Variant
from kletter_hpc.runner.kinds import KINDS

INTRODUCTION = """# Configuration

A config is a TOML file; `kletter init TEMPLATE` writes a commented one. Relative paths start at its folder, or at
the one that a first line `folder = "…"` names; `..` is taken as written, not through links. An unknown key is an error.
[The run folder](run-folder.md#what-may-change) says which keys may change once a run has
begun. `make docs` generates this page from the types in `kletter_hpc/config`.
"""


def table(title, model):
    rows = []
    for name, field in model.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if not isinstance(default, BaseModel):
            shown = (
                "required" if field.is_required() else "" if default in (None, [], {}) else f"`{json.dumps(default)}`"
            )
            rows.append(f"| `{name}` | {shown} | {' '.join(field.description.split())} |")
    return "\n".join([f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])


NESTED = {
    "translate": ("[translate.buckets.NAME]", BucketConfig),
    "select": ("[select.splits.NAME]", SplitConfig),
    "tune": ("[tune.candidates.NAME]", Variant),
}
ABLATION = {"[model]": ModelConfig, "[arms.NAME]": ArmConfig, "[train]": TrainConfig, "[evaluate]": EvaluateConfig}


def overrides(model):
    return ", ".join(
        f"`[slurm.{name}]`" for name, field in model.model_fields.items() if isinstance(field.default, BaseModel)
    )


def page():
    sections = [INTRODUCTION]
    for name in [*(name for name in Config.model_fields if name not in ("folder", "slurm")), "slurm"]:
        annotation = Config.model_fields[name].annotation
        sections.append(table(f"[{name}]", next(iter(get_args(annotation)), annotation)))
        sections += [table(*NESTED[name])] if name in NESTED else []
    tables = {name: stage.needs.tables for kind in KINDS.values() for name, stage in kind.stages.items()}
    shared = ", ".join(f"{name} from {used[0]}" for name, used in tables.items() if name not in used)
    sections.append(
        f"{overrides(SlurmConfig)} override the keys from `partition` to `srun`.\n"
        f"Other stages take theirs: {shared}. Topics starts from translate's resources.\n"
        "A CPU stage inherits no GPU option. The follow-up job takes one core for ten minutes, outside any container.\n"
    )
    sections.append(
        f"## The config of an ablation\n\nIt has `run.dir`, `[slurm]` with {overrides(AblationCluster)}, and:\n"
    )
    return "\n".join([*sections, *("#" + table(title, model) for title, model in ABLATION.items())])


if __name__ == "__main__":
    print(page(), end="")
