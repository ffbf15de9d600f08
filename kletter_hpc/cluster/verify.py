"""Checking a folder's tasks in a job array, for a corpus that one node would take hours to read."""

import logging
import math
import sys
import tempfile
import time
from pathlib import Path

from pydantic import TypeAdapter

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.batches import batch_name, cancel_jobs, sbatch, ticket_open
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.tickets import Batch, Ticket, read_tickets
from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.graph import Graph
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.runner.verify import TaskCheck, TaskId, check_here
from kletter_hpc.store import files
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Needs

log = logging.getLogger(__name__)

_NEEDS = Needs(())
_MOST_JOBS = 64
_TASKS = TypeAdapter(list[TaskId])
_CHECKS = TypeAdapter(list[TaskCheck])


def check_on_slurm(run: Folder, checked: Folder, tasks: list[TaskId]) -> list[TaskCheck]:
    """Check tasks of a folder, or of one inside it, and wait for the result. What a job leaves undone is done here."""
    limits = (script.resources(run.config, _NEEDS).max_parallel, run.config.slurm.max_jobs, slurm.max_array_size())
    count = min(_MOST_JOBS, math.ceil(len(tasks) / 8), *filter(None, limits))
    checks: dict[TaskId, TaskCheck] = {}
    with tempfile.TemporaryDirectory(dir=run.path, prefix=".verify-") as scratch:
        parts = {Path(scratch) / str(number): tasks[number::count] for number in range(count)}
        for path, part in parts.items():
            path.write_bytes(_TASKS.dump_json(part))
        if parts:
            _run_array(run, checked, list(parts))
        for path, part in parts.items():
            if not (answer := path.with_suffix(".json")).exists():
                log.warning("a job ended without a result, so its %d tasks are checked here", len(part))
            found = _CHECKS.validate_json(answer.read_bytes()) if answer.exists() else check_here(checked, part)
            checks.update(zip(part, found, strict=True))
    return [checks[task] for task in tasks]


def _run_array(run: Folder, checked: Folder, parts: list[Path]) -> None:
    batch = Batch(name=batch_name(run.config, "verify"), tasks=[path.name for path in parts])
    ticket = Ticket(kind="verify", arrays=[batch])
    while any(each.in_progress for each in Survey(run, ask_slurm=False).tickets) or not ticket.claim(
        run, read_tickets(run)
    ):
        time.sleep(0.5)
    arguments = [str(checked.path)] * len(parts), list(map(str, parts))
    with ticket_open(run, ticket):
        id = sbatch(run, ticket, batch, _NEEDS, lambda executor: executor.map_array(check_part, *arguments)[0])
    log.info("job %s verifies the run in %d parts", id, len(parts))
    began = time.monotonic()
    try:
        while any(job.active for job in slurm.queue([ticket.user], [batch.name]).values()):
            time.sleep(min(1 + (time.monotonic() - began) / 60, 30))
    finally:
        cancel_jobs([id])
    if any(each.kind == "cancel" and each.number > ticket.number for each in read_tickets(run)):
        raise KletterError("the verification was cancelled")


def check_part(run_dir: str, part: str) -> None:
    """Do the work of one job of the array."""
    run = Graph(folder_at(Path(run_dir))).run
    checks = check_here(run, _TASKS.validate_json(Path(part).read_bytes()))
    files.replace(Path(part).with_suffix(".json"), _CHECKS.dump_json(checks))
    sys.exit(0)
