"""The pilot stage: the teacher scores a stratified sample."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.quality.projection import teacher_gpu_hours
from kletter_hpc.stages.quality.records import Pilot
from kletter_hpc.stages.quality.scoring import TeacherFor, chunk_pairs, lazy_teacher, score_and_save
from kletter_hpc.stages.quality.stages import PILOT
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import sample
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import CANDIDATES, Draw, Sampled, decode, encode
from kletter_hpc.stages.translate.stages import read_shards
from kletter_hpc.store import journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal
from kletter_hpc.store.stage import Worker

log = logging.getLogger(__name__)


@contextmanager
def pilot_worker(run: RunFolder) -> Iterator[Worker]:
    with lazy_teacher(run) as teacher_for:
        yield partial(_score_sample, run, teacher_for)


def _score_sample(run: RunFolder, teacher_for: TeacherFor, attempt: Attempt) -> None:
    shards = list(read_shards(run))[int(PILOT.label(run, attempt.task)) :: len(PILOT.planned(run))]
    documents, beat = _sample(run, shards), attempt.beat
    scores = {(file, row): score for _, (file, row, score, *_) in journal.earlier_records(attempt.folder)}
    todo = [document for document in documents if (document.file, document.row) not in scores]
    beat.units, beat.units_done, began = len(documents), len(documents) - len(todo), time.time()
    keyed = (((each.file, each.row), chunk_pairs(each.source, each.text, each.chunks)) for each in todo)
    scores |= {key: score and score.mean for key, score in score_and_save(attempt, teacher_for, keyed)}

    manifest = Pilot(attempt=attempt.id)
    if beat.ready:
        devices, index = max(beat.place.gpus, 1), read_index(run.corpus)
        # Each document of the sample stands for 1 / rate of the shards' documents.
        times_as_much = sum(len(each.text) / each.rate for each in documents) / sum(len(each.text) for each in todo)
        seconds = (time.time() - beat.ready) * times_as_much
        manifest.gpu_seconds_per_token = devices * seconds / sum(index.shards[shard].tokens for shard in shards)
        manifest.startup_gpu_seconds = devices * (beat.ready - began)
    attempt.folder.mkdir(parents=True, exist_ok=True)
    with create_zstd(path := attempt.folder / "pilot.zst") as output:
        for document in documents:
            document.score = scores[document.file, document.row]
            if document.score is None:
                manifest.unrated += 1
            else:
                output.write(encode(document))
    manifest.files.append(seal(run, path))
    commit(attempt, manifest)
    if manifest.unrated:
        log.warning("%d documents got no usable rating, and are left out of the pilot", manifest.unrated)
    if hours := teacher_gpu_hours(run):
        log.info("at this rate, the teacher needs an estimated %s GPU-hours for the corpus", f"{hours:,.2f}")


def _sample(run: RunFolder, names: list[str]) -> list[Sampled]:
    """Return the pilot's documents in these shards."""
    quality, shards = run.config.quality, read_shards(run)
    assert quality
    strata = (stratum for manifest in shards.values() for stratum in manifest.read_statistics(run).strata)
    rates, documents = sample.rates(strata, quality.documents, quality.floor), []
    highest, draw_of = max(rates.values()), msgspec.json.Decoder(Draw).decode
    recipe_name = recipe_namer(run)
    for manifest in (shards[name] for name in names):
        for document in decode(
            Sampled, (line for line in manifest.lines(run, CANDIDATES) if draw_of(line).draw < highest)
        ):
            document.rate = min(document.rate, rates[document.cluster, document.bucket])
            if document.draw < document.rate:
                document.recipe = recipe_name(document.recipe, manifest.default_model)
                documents.append(document)
    return documents
