"""The judge stage, in which the teacher scores each candidate's translations of the same documents."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kletter_hpc.common.parallel import batched, ordered_map
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Scores, read_translations
from kletter_hpc.experiments.tune.stages import TRIAL, read_sample
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit
from kletter_hpc.teachers.pool import Teacher

_GROUP_CHARACTERS = 100_000


def judge(run: TrialFolder, attempt: Attempt) -> None:
    sample, beat = read_sample(run), attempt.beat
    # Documents are scored whole, so that a candidate's chunks do not decide the teacher's windows.
    pairs = {
        name: {p: (sample[p].text, each.text) for p, each in read_translations(run, trial).items() if each.text}
        for name, trial in TRIAL.all_results(run).items()
    }
    distinct = list(dict.fromkeys(pair for texts in pairs.values() for pair in texts.values()))
    scores: list[float] = []
    if distinct:
        with closing(Teacher(run.settings.teacher_setup)) as teacher, ThreadPoolExecutor(teacher.copies + 1) as pool:
            beat.ready, beat.units, beat.place.gpus = time.time(), len(distinct), max(beat.place.gpus, teacher.gpus)
            groups = batched(([pair] for pair in distinct), lambda document: len(document[0][1]), _GROUP_CHARACTERS)
            for group in ordered_map(pool, teacher.score, groups, teacher.copies + 1):
                scores += group
                beat.units_done = len(scores)
                attempt.check_stop()
    by_pair = dict(zip(distinct, scores, strict=True))
    by_candidate = {
        name: {position: by_pair[pair] for position, pair in texts.items()} for name, texts in pairs.items()
    }
    commit(attempt, Scores(attempt=attempt.id, scores=by_candidate))
