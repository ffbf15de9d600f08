"""Calling sbatch so that every job is recorded on a ticket, even if the submitting process dies."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.tickets import Batch, Ticket
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Needs


def batch_name(config: SiteConfig, what: str) -> str:
    """Return a unique job name, by which the job can be found if its id was never stored."""
    return script.job_name(config, what, secrets.token_hex(3))


@contextmanager
def ticket_open(run: Folder, ticket: Ticket) -> Iterator[None]:
    """Close a claimed ticket at the end of the block. If the block fails, the ticket's jobs are cancelled."""
    try:
        yield
    except BaseException:
        cancel_jobs([batch.id for batch in ticket.batches if batch.id])
        # An sbatch that timed out may have queued its job all the same, and is then found by its name.
        ticket.arrays, ticket.followup = [array for array in ticket.arrays if not array.id], None
        raise
    finally:
        ticket.closed = True
        ticket.save(run)


def sbatch(
    run: Folder, ticket: Ticket, batch: Batch, needs: Needs, submit: Callable[[Any], Any], throttle: int | None = None
) -> str:
    """Queue a batch that is on the ticket, and return its id. `submit` takes an executor and returns a job."""
    from submitit.core.utils import FailedJobError

    ticket.save(run)
    executor = script.executor(run.config, needs, batch.name, throttle)
    executor.folder.mkdir(parents=True, exist_ok=True)
    before = set(executor.folder.glob("?" * 32 + ".pkl"))
    try:
        with script.submitting_environment(run.config, needs):
            batch.id = id = submit(executor).job_id.partition("_")[0]
    except FailedJobError as error:
        for pickle in set(executor.folder.glob("?" * 32 + ".pkl")) - before:
            pickle.unlink()
        raise SlurmError(f"SLURM refuses {batch.name}: {' '.join(str(error).split())}") from None
    ticket.save(run)
    return id


def cancel_jobs(jobs: list[str]) -> None:
    """Cancel these jobs, except the one in which this process runs."""
    if others := [job for job in jobs if job != os.environ.get("SLURM_JOB_ID")]:
        slurm.call("scancel", "--quiet", *others)
