"""Translate a pretraining corpus with an LLM, here or on SLURM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kletter_hpc.common.errors import KletterError

if TYPE_CHECKING:
    from kletter_hpc.api.experiments import ablate, redo, redo_trial, tune
    from kletter_hpc.api.runs import (
        cancel,
        doctor,
        documents,
        estimate,
        report,
        run,
        show,
        status,
        submit,
        usage,
        verify,
    )
    from kletter_hpc.api.tools import check, score, score_pairs, train_proxy
    from kletter_hpc.config import Config, load_config

__all__ = [
    "Config", "KletterError", "ablate", "cancel", "check", "doctor", "documents", "estimate", "load_config", "redo",
    "redo_trial", "report", "run", "score", "score_pairs", "show", "status", "submit", "train_proxy", "tune",
    "usage", "verify",
]  # fmt: skip
_MODULES = dict.fromkeys(("check", "score", "score_pairs", "train_proxy"), "tools")
_MODULES |= dict.fromkeys(("ablate", "redo", "redo_trial", "tune"), "experiments")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `kletter --help` is quick."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"kletter_hpc.api.{_MODULES.get(name, 'runs')}"), name)
