"""Judging a translation against its source."""

from kletter_hpc.checks.checker import Checker, Verdict, failure
from kletter_hpc.checks.flaws import Flaw

__all__ = ["Checker", "Flaw", "Verdict", "failure"]
