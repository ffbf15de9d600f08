"""The choose stage: a row for each candidate, and the config of the fastest that is not measurably worse."""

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

_FEWEST_PAIRS = 30
# Rates differ by about as much between nodes, and between trials.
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
        key=lambda each: (each.gpu_hours or 0) * (1 - _LEAST_GAIN * (each is reference)),
        default=None,
    )
    text = _config_text(run.config, chosen.name) if chosen else "# No candidate could be chosen.\n"
    files.replace(run.path / TUNED_CONFIG, text.encode())
    names = {"reference": reference and reference.name, "chosen": chosen and chosen.name}
    commit(attempt, Tuning(attempt=attempt.id, candidates=candidates, **names))


def describe_candidates(run: TrialFolder) -> list[Candidate]:
    from kletter_hpc.experiments.tune.statistics import weighted_mean

    index, trials, scores, sample = read_index(run), TRIAL.all_results(run), read_judged(run), read_sample(run)
    corpus = run.settings.corpus_scale * sum(shard.tokens for shard in index.shards.values())
    candidates = []
    for name, settings in run.settings.candidates.items():
        if isinstance(settings, str):
            candidates.append(Candidate(name=name, error=settings))
            continue
        candidates.append(candidate := _speed(name, trials[name], corpus, settings.config.translate.shard_tokens))
        candidate.log = str(trials[name].file(run, "log.txt"))
        translations = read_translations(run, trials[name]).values()
        candidate.documents, candidate.rejected = len(translations), sum(not each.text for each in translations)
        if own := scores.get(name):
            candidate.score = weighted_mean(list(own.values()), [sample[position].tokens for position in own])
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
    from kletter_hpc.experiments.tune.statistics import fails_more, weighted_mean

    trials, scores, sample = TRIAL.all_results(run), read_judged(run), read_sample(run)
    standard, standard_scores = read_translations(run, trials[reference.name]), scores.get(reference.name, {})
    for each in working:
        own, own_scores = read_translations(run, trials[each.name]), scores.get(each.name, {})
        both, scored = own.keys() & standard.keys(), own_scores.keys() & standard_scores.keys()
        if len(scored) >= _FEWEST_PAIRS and each is not reference:
            differences = [own_scores[position] - standard_scores[position] for position in scored]
            each.difference = weighted_mean(differences, [sample[position].tokens for position in scored])
        if fails_more([not own[p].text for p in both], [not standard[p].text for p in both]):
            each.objection = "it rejects more documents"
        elif each.difference and each.difference.high < 0:
            each.objection = "its score is lower"
        elif len(scored) < _FEWEST_PAIRS and _output_settings(run, each.name) != _output_settings(run, BASE):
            lack = "too few documents were scored" if run.config.quality else "there is no [quality] table"
            each.objection = f"it changes more than the layout, and {lack} to compare by"


def _output_settings(run: TrialFolder, name: str) -> object:
    own = run.settings.runnable[name]
    return settings_of(own) | {"translate.shard_tokens": 0, "the input files": 0}, own.config.checks


def _scaled(before: Resources, gpus: int, ratio: float) -> dict[str, object]:
    """So that as many GPUs work at once, each with as many cores and as much memory."""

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
    own = config.varied(config.tune.candidates.get(name, Variant()))
    if own.engine.gpus != config.engine.gpus:
        shared, ratio = config.slurm.resources("translate", uses_gpus=True), own.engine.gpus / (config.engine.gpus or 1)
        own.slurm.translate = own.slurm.translate.model_copy(update=_scaled(shared, own.engine.gpus, ratio or 1))
    own.run.dir = config.tune.dir or own.run.dir
    tables = own.tables()
    if config.redo:
        tables["redo"] = config.redo.model_dump(mode="json", exclude_defaults=True)
    return f"# The candidate '{name}'. `kletter tune` rewrites this file, so edit a copy.\n\n{tomli_w.dumps(tables)}"
