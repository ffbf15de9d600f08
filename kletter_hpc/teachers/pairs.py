"""Scoring another tool's translations."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from kletter_hpc.checks.pairs import id_of, problem_of
from kletter_hpc.teachers import start_teacher
from kletter_hpc.teachers.base import Pairs, TeacherSetup

log = logging.getLogger(__name__)


def score_rows(setup: TeacherSetup, rows: Iterable[dict[str, Any] | str]) -> Iterator[dict[str, Any]]:
    """Yield one result per row, with null and a note if it has no score. A string stands for an unreadable row."""
    results: deque[dict[str, Any]] = deque()

    def documents() -> Iterator[Pairs]:
        for row in rows:
            results.append(result := id_of(row) | {"teacher_score": None, "teacher_worst": None})
            if isinstance(row, str) or problem_of(row) or not row["src"].strip():
                result["note"] = problem_of(row) or "its src is empty"
                yield []
            else:
                yield [(row["src"], row["mt"] or "")]

    if setup.kind.CAVEAT:
        log.info("%s", setup.kind.CAVEAT)
    with closing(start_teacher(setup)) as teacher:
        for score in teacher.score(documents()):
            if "note" in (result := results.popleft()):
                yield result
            elif score is None:
                yield result | {"note": "the judge gave no usable rating"}
            else:
                yield result | {"teacher_score": round(score.mean, 6), "teacher_worst": round(score.worst, 6)}
