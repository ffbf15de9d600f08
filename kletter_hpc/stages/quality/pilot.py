"""The pilot stage: the teacher scores a stratified sample."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.parallel import batched, ordered_map
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.config.quality import FEWEST_LABELS
from kletter_hpc.stages.prepare.shards import read_shard_manifests, read_statistics
from kletter_hpc.stages.quality.records import Sampled, pilot_tasks
from kletter_hpc.stages.translate import sample
from kletter_hpc.store import journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, read_lines, seal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, Worker, planned
from kletter_hpc.teachers.pool import Teacher, check_teacher

# Enough to sort into even batches, and a few seconds of a GPU.
_GROUP_CHARACTERS = 400_000


@contextmanager
def _worker(run: RunFolder) -> Iterator[Worker]:
    with ExitStack() as stack:
        teacher = cache(lambda: stack.enter_context(closing(Teacher(run.frozen))))

        def score_sample(attempt: Attempt) -> None:
            documents = _sample(run, planned(pilot_tasks(run), attempt))
            scores = {(file, row): score for _, (file, row, score) in journal.earlier_records(attempt.folder)}
            if todo := [document for document in documents if (document.file, document.row) not in scores]:
                attempt.beat.units, attempt.beat.units_done = len(documents), len(documents) - len(todo)
                scores |= _score(attempt, teacher(), todo)
            attempt.folder.mkdir(parents=True, exist_ok=True)
            with create_zstd(path := attempt.folder / "pilot.zst") as output:
                for document in documents:
                    document.score = scores[document.file, document.row]
                    output.write(document.model_dump_json().encode() + b"\n")
            commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, path)]))

        yield score_sample


def _sample(run: RunFolder, shards: list[str]) -> list[Sampled]:
    quality, manifests = run.config.quality, read_shard_manifests(run)
    assert quality
    if (translated := sum(manifest.translated for manifest in manifests.values())) < FEWEST_LABELS:
        raise PermanentError(
            f"the pilot is too small: a proxy needs {FEWEST_LABELS} translated documents, and there are {translated}. "
            "Translate more, or remove [quality]"
        )
    strata = (stratum for manifest in manifests.values() for stratum in read_statistics(run, manifest).strata)
    rates, documents = sample.rates(strata, quality.documents, quality.floor), []
    highest = max(rates.values())
    for shard in shards:
        for line in read_lines(manifests[shard].file(run, "candidates.zst")):
            if float(line[8 : line.index(b",")]) < highest:  # the draw comes first, and most lines end here
                document = Sampled.model_validate_json(line)
                document.rate = min(document.rate, rates[document.cluster, document.bucket])
                documents += [document] * (document.draw < document.rate)
    return documents


def _score(attempt: Attempt, teacher: Teacher, documents: list[Sampled]) -> dict[tuple[str, int], float]:
    def score(group: list[Sampled]) -> list[tuple[Sampled, float]]:
        pairs = [[(each.source[a:b], each.text[c:d]) for a, b, c, d in each.chunks] for each in group]
        return list(zip(group, teacher.score(pairs), strict=True))

    beat, scores = attempt.beat, {}
    beat.ready, beat.place.gpus = time.time(), max(beat.place.gpus, teacher.gpus)
    size = _GROUP_CHARACTERS if teacher.gpus else _GROUP_CHARACTERS // 20
    pool = ThreadPoolExecutor(teacher.copies + 1)  # one more aligns while all GPUs work
    try:
        with closing(journal.JournalWriter(attempt.folder / "journal")) as writer:
            for scored in ordered_map(
                pool, score, batched(documents, lambda d: len(d.text), size), 2 * teacher.copies + 1
            ):
                for document, value in scored:
                    scores[document.file, document.row] = value
                    writer.append((document.file, document.row, value))
                writer.flush()
                beat.new_units += len(scored)
                beat.units_done += len(scored)
                attempt.check_stop()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return scores


PILOT = Stage(
    "pilot",
    tasks=lambda run: list(pilot_tasks(run)),
    worker=_worker,
    uses_gpus=True,
    table="quality",
    check=check_teacher,
    keeps_outdated=True,
)
