"""The judge stage, in which the teacher scores each candidate's translations of the same documents."""

from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Scores, read_translations
from kletter_hpc.experiments.tune.stages import TRIAL, read_sample
from kletter_hpc.stages.quality.scoring import lazy_teacher, score_and_save
from kletter_hpc.store import journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit


def judge(run: TrialFolder, attempt: Attempt) -> None:
    sample, beat = read_sample(run), attempt.beat
    # Documents are scored whole, so that a candidate's chunks do not decide the teacher's windows.
    pairs = {
        name: {p: (sample[p].text, each.text) for p, each in read_translations(run, trial).items() if each.text}
        for name, trial in TRIAL.all_results(run).items()
    }
    distinct = list(dict.fromkeys(pair for texts in pairs.values() for pair in texts.values()))
    beat.units = len(distinct)
    scores = {number: score for _, (number, score, _) in journal.earlier_records(attempt.folder)}
    with lazy_teacher(run) as teacher_for:
        unscored = (((number,), [pair]) for number, pair in enumerate(distinct) if number not in scores)
        scores |= {number: score and score.mean for (number,), score in score_and_save(attempt, teacher_for, unscored)}
    by_pair = {pair: scores[number] for number, pair in enumerate(distinct) if scores[number] is not None}
    by_candidate = {
        name: {position: by_pair[pair] for position, pair in texts.items() if pair in by_pair}
        for name, texts in pairs.items()
    }
    commit(attempt, Scores(attempt=attempt.id, scores=by_candidate))
