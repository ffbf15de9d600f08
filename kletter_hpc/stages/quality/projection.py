"""Projecting what it costs to have the teacher score every document, from the rate that the pilot has measured."""

from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.quality.stages import PILOT, TEACHER
from kletter_hpc.stages.run import RunFolder


def teacher_gpu_hours(run: RunFolder) -> float | None:
    """Return the GPU-hours of the shards that the teacher has yet to score, or None unless a pilot has been timed.

    A teacher without a GPU counts as one. A pilot of fewer shards, such as a trial's, tells as much as the current one.
    """
    if not TEACHER.is_in(run) or not (index := find_index(run.corpus)):
        return None
    pilots = (PILOT.manifest.read_if_whole(run.manifest(PILOT.name, task)) for task in run.committed(PILOT.name))
    if not (timed := [pilot for pilot in pilots if pilot and pilot.gpu_seconds_per_token]):
        return None
    pilot, scored = max(timed, key=lambda pilot: pilot.attempt), TEACHER.results(run)
    left = [shard.tokens for name, shard in index.shards.items() if name not in scored]
    return (sum(left) * pilot.gpu_seconds_per_token + len(left) * pilot.startup_gpu_seconds) / 3600
