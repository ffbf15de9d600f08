"""The pilot stage: the teacher scores a stratified sample."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import msgspec

from kletter_hpc.common.parallel import batched, ordered_map
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.stages.quality.stages import PILOT
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import sample
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import CANDIDATES, Draw, Sampled, decode, encode
from kletter_hpc.stages.translate.stages import read_shards
from kletter_hpc.store import journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.stage import Worker
from kletter_hpc.teachers.pool import Teacher

# A group is large enough to sort into even batches, and takes a GPU only a few seconds.
_GROUP_CHARACTERS = 400_000


@contextmanager
def pilot_worker(run: RunFolder) -> Iterator[Worker]:
    with ExitStack() as stack:
        teacher = cache(lambda: stack.enter_context(closing(Teacher(run.settings.teacher_setup))))

        def score_sample(attempt: Attempt) -> None:
            documents = _sample(run, PILOT.label(run, attempt.task))
            scores = {(file, row): score for _, (file, row, score) in journal.earlier_records(attempt.folder)}
            if todo := [document for document in documents if (document.file, document.row) not in scores]:
                attempt.beat.units, attempt.beat.units_done = len(documents), len(documents) - len(todo)
                scores |= _score(attempt, teacher(), todo)
            attempt.folder.mkdir(parents=True, exist_ok=True)
            with create_zstd(path := attempt.folder / "pilot.zst") as output:
                for document in documents:
                    document.score = scores[document.file, document.row]
                    output.write(encode(document))
            commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, path)]))

        yield score_sample


def _sample(run: RunFolder, label: str) -> list[Sampled]:
    """Return the pilot's documents in this task's share of the shards."""
    quality, shards = run.config.quality, list(read_shards(run).values())
    assert quality
    strata = (stratum for manifest in shards for stratum in manifest.read_statistics(run).strata)
    rates, documents = sample.rates(strata, quality.documents, quality.floor), []
    highest, draw_of = max(rates.values()), msgspec.json.Decoder(Draw).decode
    recipe_name = recipe_namer(run)
    for manifest in shards[int(label) :: len(PILOT.planned(run))]:
        for document in decode(
            Sampled, (line for line in manifest.lines(run, CANDIDATES) if draw_of(line).draw < highest)
        ):
            document.rate = min(document.rate, rates[document.cluster, document.bucket])
            if document.draw < document.rate:
                document.recipe = recipe_name(document.recipe, manifest.default_model)
                documents.append(document)
    return documents


def _score(attempt: Attempt, teacher: Teacher, documents: list[Sampled]) -> dict[tuple[str, int], float]:
    def score(group: list[Sampled]) -> list[tuple[Sampled, float]]:
        pairs = [[(each.source[a:b], each.text[c:d]) for a, b, c, d in each.chunks] for each in group]
        return list(zip(group, teacher.score(pairs), strict=True))

    beat, scores = attempt.beat, {}
    beat.ready, beat.place.gpus = time.time(), max(beat.place.gpus, teacher.gpus)
    size = _GROUP_CHARACTERS if teacher.gpus else _GROUP_CHARACTERS // 20
    pool = ThreadPoolExecutor(teacher.copies + 1)  # The extra thread aligns text while all GPUs are busy.
    try:
        with closing(journal.JournalWriter(attempt.folder / "journal")) as writer:
            for scored in ordered_map(
                pool, score, batched(documents, lambda d: len(d.text), size), 2 * teacher.copies + 1
            ):
                for document, value in scored:
                    scores[document.file, document.row] = value
                    writer.append((document.file, document.row, value))
                writer.flush()
                beat.new_units, beat.progressed = beat.new_units + len(scored), True
                beat.units_done += len(scored)
                attempt.check_stop()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return scores
