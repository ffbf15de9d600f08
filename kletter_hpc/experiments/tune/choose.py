"""The choose stage, which compares the candidates and writes the config of the fastest that is shown to be no worse."""

import math
import re

import tomli_w

from kletter_hpc.config import Config
from kletter_hpc.config.slurm import Resources
from kletter_hpc.config.variants import BASE, Variant
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Candidate, Trial, Tuning, read_translations
from kletter_hpc.experiments.tune.stages import TRIAL, TUNED_CONFIG, read_judged, read_sample
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.translate.identity import settings_of
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit
from kletter_hpc.teachers.base import judges_own_work

_FEWEST_PAIRS = 30
# A smaller gain is noise, since rates differ by about this much between nodes and between trials.
_LEAST_GAIN = 0.03


def choose(run: TrialFolder, attempt: Attempt) -> None:
    candidates = describe_candidates(run)
    working = [each for each in candidates if each.gpu_hours is not None]
    best_scoring = max(working, key=lambda each: each.score.value if each.score else 0, default=None)
    reference = candidates[0] if candidates[0] in working else best_scoring
    if reference:
        _compare(run, reference, working)
    chosen = min(
        (each for each in working if not each.objection),
        key=lambda each: (each.gpu_hours or 0) * (1 - _LEAST_GAIN if each is reference else 1),
        default=None,
    )
    text = _config_text(run.config, chosen.name) if chosen else "# No candidate could be chosen.\n"
    files.replace(run.path / TUNED_CONFIG, text.encode())
    names = {"reference": reference and reference.name, "chosen": chosen and chosen.name}
    commit(attempt, Tuning(attempt=attempt.id, candidates=candidates, **names))


def describe_candidates(run: TrialFolder) -> list[Candidate]:
    """Return each candidate's speed, projected cost and mean score."""
    from kletter_hpc.experiments.tune.statistics import weighted_mean

    index, trials, scores, sample = read_index(run), TRIAL.all_results(run), read_judged(run), read_sample(run)
    corpus = min(
        run.settings.corpus_scale * run.config.input.sample * index.tokens, run.config.input.max_tokens or math.inf
    )
    candidates = []
    for name, settings in run.settings.candidates.items():
        if isinstance(settings, str):
            candidates.append(Candidate(name=name, error=settings))
            continue
        candidates.append(candidate := _speed(name, trials[name], corpus, settings.config.translate.shard_tokens))
        candidate.log = str(trials[name].file(run, "log.txt"))
        translations = read_translations(run, trials[name]).values()
        candidate.documents, candidate.rejected = len(translations), sum(not each.text for each in translations)
        if (quality := run.config.quality) and quality.engine:
            candidate.unrated = candidate.documents - candidate.rejected - len(scores[name])
            candidate.judged_by = "itself" if judges_own_work(quality, [settings.config.engine.model]) else "a judge"
        if judged := scores.get(name):
            candidate.score = weighted_mean(list(judged.values()), [sample[position].tokens for position in judged])
    return candidates


def _speed(name: str, trial: Trial, corpus_tokens: float, shard_tokens: int) -> Candidate:
    candidate = Candidate(name=name, error=trial.error, gpus=trial.gpus, engines=trial.engines)
    if not (measured := trial.measurement):
        return candidate
    gpus, starts = trial.gpus or 1, math.ceil(corpus_tokens / shard_tokens)
    seconds = corpus_tokens / measured.source_rate + starts * measured.startup_seconds / trial.engines
    figures = {"tokens_per_gpu_second": measured.useful_rate / gpus, "gpu_hours": gpus * seconds / 3600}
    return candidate.model_copy(
        update=figures | measured.model_dump(include={"steady", "startup_seconds", "chunks", "faults"})
    )


def _compare(run: TrialFolder, reference: Candidate, working: list[Candidate]) -> None:
    """Set each candidate's difference from the reference, and its objection if it may not be chosen."""
    from kletter_hpc.experiments.tune.statistics import fails_more, weighted_mean

    trials, scores, sample = TRIAL.all_results(run), read_judged(run), read_sample(run)
    assert run.config.tune
    margin = run.config.tune.margin
    baseline, baseline_scores = read_translations(run, trials[reference.name]), scores.get(reference.name, {})
    for each in working:
        translations, candidate_scores = read_translations(run, trials[each.name]), scores.get(each.name, {})
        both, scored = translations.keys() & baseline.keys(), candidate_scores.keys() & baseline_scores.keys()
        if len(scored) >= _FEWEST_PAIRS and each is not reference:
            differences = [candidate_scores[position] - baseline_scores[position] for position in scored]
            each.difference = weighted_mean(differences, [sample[position].tokens for position in scored])
        if fails_more([not translations[p].text for p in both], [not baseline[p].text for p in both]):
            each.objection = "it rejects more documents"
        elif each.difference and each.difference.high < 0:
            each.objection = "its score is lower"
        elif _output_settings(run, each.name) == _output_settings(run, BASE):
            continue  # Another layout needs no evidence.
        elif each.difference and each.difference.low < -margin:
            each.objection = (
                f"its score may be lower by {-each.difference.low:.4f}, which is more than tune.margin = {margin:g}; "
                "more tune.documents would narrow the interval"
            )
        elif len(scored) < _FEWEST_PAIRS:
            lack = "too few documents were scored" if run.config.quality else "there is no [quality] table"
            each.objection = f"it changes more than the layout, and {lack} to compare by"


def _output_settings(run: TrialFolder, name: str) -> object:
    """Return the settings of a candidate that can change its translations."""
    settings = run.settings.runnable[name]
    return settings_of(settings) | {"translate.shard_tokens": 0, "the input files": 0}, settings.config.checks


def _scaled(before: Resources, gpus: int, ratio: float) -> dict[str, object]:
    """Return the resources of a task with `gpus` GPUs, which is `ratio` times as many as before.

    As many GPUs work at once as before, each with as many cores and as much memory.
    """

    def scale(match: re.Match[str]) -> str:
        return str(math.ceil(int(match[0]) * ratio))

    sbatch = before.sbatch | ({"exclusive": False} if ratio < 1 and "exclusive" in before.sbatch else {})
    for key in sbatch.keys() & {"gres", "gpus", "gpus-per-node", "gpus-per-task"}:
        count = r"(gpu(?::[A-Za-z][\w.-]*)?:)\d+" if key == "gres" else r"(^|:)\d+$"
        sbatch[key] = re.sub(count, rf"\g<1>{gpus}", str(sbatch[key]))
    return {
        "gpus_per_node": gpus,
        "max_parallel": before.max_parallel and math.ceil(before.max_parallel / ratio),
        "cpus": before.cpus and math.ceil(before.cpus * ratio),
        "memory": before.memory and re.sub(r"^\d+", scale, before.memory),
        "sbatch": sbatch,
    }


def _config_text(config: Config, name: str) -> str:
    assert config.tune
    tuned = config.varied(config.tune.candidates.get(name, Variant()))
    if tuned.engine.gpus != config.engine.gpus:
        shared, ratio = (
            config.slurm.resources("translate", uses_gpus=True),
            tuned.engine.gpus / (config.engine.gpus or 1),
        )
        tuned.slurm.translate = tuned.slurm.translate.model_copy(update=_scaled(shared, tuned.engine.gpus, ratio or 1))
    tuned.run.dir = config.tune.dir or tuned.run.dir
    tables = tuned.tables()
    if config.redo:
        tables["redo"] = config.redo.model_dump(mode="json", exclude_defaults=True)
    return f"# The candidate '{name}'. `kletter tune` rewrites this file, so edit a copy.\n\n{tomli_w.dumps(tables)}"
