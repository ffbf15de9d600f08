"""Printing a run's status."""

from typing import get_args

from rich.console import Console

from kletter_hpc.cli.tables import counts, table
from kletter_hpc.cluster.status import Status
from kletter_hpc.cluster.survey import State
from kletter_hpc.common.logs import duration, printable

_MOST_PROBLEMS = 10


def print_status(status: Status, clear: bool = False) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if clear:
        console.clear()
    console.print(f"{status.run}{': complete' if status.complete else ''}")
    if status.stages:
        states = get_args(State)
        rows = [
            [stage, *(f"{by_state[state]:,}" if state in by_state else "" for state in states)]
            for stage, by_state in status.stages.items()
        ]
        console.print(f"\n{table(['stage', *states], rows)}\n")
        for label, text in _facts(status).items():
            if text:
                console.print(f"{label:11}{text}")
    for problem in status.problems[:_MOST_PROBLEMS]:
        subject, log = f"{problem.stage} {problem.task}".strip(), f"\n  log: {problem.log}" if problem.log else ""
        console.print(printable(f"\n{subject or 'run'}: {problem.cause}{log}"))
    if len(status.problems) > _MOST_PROBLEMS:
        console.print(f"\nand {len(status.problems) - _MOST_PROBLEMS} more, which --json lists")
    for note in (*status.outliers[:_MOST_PROBLEMS], *status.notes):
        console.print(printable(str(note)))


def _facts(status: Status) -> dict[str, str]:
    documents, redone, tokens = status.documents, status.redone, status.tokens
    needed = f"; an estimated {status.gpu_hours_left:,.2f} more needed" if status.gpu_hours_left else ""
    if status.teacher_gpu_hours_left:
        needed += f"; an estimated {status.teacher_gpu_hours_left:,.2f} more for the teacher"
    left = f", about {duration(status.seconds_left)} left" if status.seconds_left else ""
    ended = f"{documents.translated:,} translated, {documents.rejected:,} rejected"
    skipped = f", {documents.skipped:,} skipped" if documents.skipped else ""
    limit = f"; the limit is {status.max_gpu_hours:,.10g}" if status.max_gpu_hours else ""
    return {
        "documents": f"{ended}{skipped}, of {documents.total:,}" if documents.total else "",
        "redone": f"{redone.translated:,} translated, {redone.rejected:,} rejected, of {redone.total:,}"
        if redone
        else "",
        "skipped": counts(status.skips),
        "recipes": counts(status.recipes),
        "models": counts(status.models),
        "tokens": f"{tokens.source_done:,} of {tokens.source:,} source tokens done" if tokens.source else "",
        "speed": f"{status.tokens_per_second:,.0f} tokens/s{left}" if status.tokens_per_second else "",
        "rejects": f"{counts(status.rejects)}; they hold {tokens.rejected:,} source tokens" if status.rejects else "",
        "retries": f"{counts(status.retries)}; they cost {tokens.wasted:,} tokens" if status.retries else "",
        "warnings": counts(status.warnings),
        "GPU-hours": f"{status.gpu_hours:,.2f}, {status.gpu_hours_source}{needed}{limit}"
        if status.gpu_hours
        else f"0{limit}",
    }
