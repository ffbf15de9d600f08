"""Translate a pretraining corpus with an LLM, here or on SLURM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kletter_hpc.errors import KletterError

if TYPE_CHECKING:
    from kletter_hpc.api import cancel, doctor, documents, report, run, show, status, submit, usage, verify
    from kletter_hpc.config import Config, load_config
    from kletter_hpc.experiments import ablate, redo, redo_trial, tune
    from kletter_hpc.tools import check, score, train_proxy

__all__ = [
    "Config", "KletterError", "ablate", "cancel", "check", "doctor", "documents", "load_config", "redo", "redo_trial",
    "report", "run", "score", "show", "status", "submit", "train_proxy", "tune", "usage", "verify",
]  # fmt: skip
_MODULES = dict.fromkeys(("check", "score", "train_proxy"), "tools")
_MODULES |= dict.fromkeys(("ablate", "redo", "redo_trial", "tune"), "experiments")


def __getattr__(name: str) -> Any:
    """On first use, so that `kletter --help` is quick."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"kletter_hpc.{_MODULES.get(name, 'api')}"), name)
