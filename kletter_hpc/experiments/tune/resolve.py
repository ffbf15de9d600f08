"""The settings of a folder of trials, and what they will cost."""

from collections.abc import Sequence

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.common.parallel import spread
from kletter_hpc.config import Config
from kletter_hpc.config.variants import BASE, TuneConfig, Variant
from kletter_hpc.experiments.tune.folder import TrialFolder, TrialSettings
from kletter_hpc.inputs.discover import InputFile, discover
from kletter_hpc.stages.instalments import Choice
from kletter_hpc.stages.prepare.changes import refuse_changed_input
from kletter_hpc.stages.resolve import resolve_input, resolve_models
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.validate import validate

_LEAST_FILES, _LEAST_BYTES = 16, 4 << 30
_USUAL_STARTUP_MINUTES = 15


def tune_config(config: Config, only: Sequence[str] = ()) -> Config:
    """Return the config of the trials' folder. Its `tune.dir` keeps the user's `run.dir` for the tuned config."""
    tune = config.tune or TuneConfig()
    for name in set(only) - {BASE, *tune.candidates}:
        raise KletterError(f"there is no candidate '{name}'; the candidates are {', '.join([BASE, *tune.candidates])}")
    candidates = {name: variant for name, variant in tune.candidates.items() if name in only or not only}
    trials = config.model_copy(deep=True)
    trials.run.dir = str(config.side_folders["tune"])
    trials.tune = tune.model_copy(update={"dir": config.run.dir, "candidates": candidates})
    return trials


def cost_of(config: Config) -> str:
    """Return a sentence that states how long the trials take and what they cost."""
    assert config.tune
    tune, count, gpus = config.tune, 1 + len(config.tune.candidates), config.trial_gpus
    usual, most = _USUAL_STARTUP_MINUTES + 1.5 * tune.minutes, tune.startup_minutes + 2 * tune.minutes
    who = f"{count} candidates run" if count > 1 else "1 candidate runs"
    time = f"{who} for {tune.minutes:g} to {2 * tune.minutes:g} minutes"
    if not gpus:
        return f"{time}, without GPUs"
    models = sorted({config.varied(each).engine.model for each in (Variant(), *tune.candidates.values())})
    return (
        f"{time} on {gpus} GPUs: with the starts, an estimated {count * gpus * usual / 60:,.1f} GPU-hours, and at most "
        f"{count * gpus * most / 60:,.1f} without preemptions{', plus the teacher' if config.quality else ''}. "
        f"The models are {', '.join(models)}"
    )


def resolve_trials(config: Config, kind: str) -> TrialSettings:
    """Return the settings of a folder of trials. `kind` is "tune" or "cascade"."""
    assert config.tune
    run = TrialFolder(config.run_dir)
    pinned, (root, everything) = run.pinned_models(kind), discover(config, config.input.paths)
    inputs = _some_files(everything)
    if run.exists:
        refuse_changed_input(run, root, inputs, translating=False)
    # A sample or a token budget could leave too little of these few files, so they count only in the projections.
    base = resolve_input(config, pinned, root, inputs, Choice(deduplicate=config.input.deduplicate))
    before, candidates = run.settings.runnable if run.exists else {}, {}
    for name, variant in {BASE: Variant(), **config.tune.candidates}.items():
        candidates[name] = resolve_variant(config, variant, base, before.get(name, base).models)
        if isinstance(candidates[name], str) and kind == "cascade":
            raise KletterError(f"{name}: {candidates[name]}")  # One model alone would be of no use.
    scale = sum(file.size for file in everything) / sum(file.size for file in inputs)
    return TrialSettings(**dict(base) | {"kind": kind, "candidates": candidates, "corpus_scale": scale})


def resolve_variant(config: Config, variant: Variant, base: RunSettings, pinned: dict[str, Model]) -> RunSettings | str:
    """Return the settings with which a variant translates, or a message that says why it cannot."""
    varied = config.varied(variant).model_copy(update={"quality": None, "select": None, "topics": None})
    try:
        models, prompt = resolve_models(varied, pinned), read_prompt(varied)
        validate(
            settings := RunSettings(
                config=varied, models=models, prompt=prompt, input_root=base.input_root, prepare_tasks={}
            )
        )
    except KletterError as error:
        return str(error)
    return settings


def _some_files(inputs: list[InputFile]) -> list[InputFile]:
    """Return enough input files to sample from, so that the whole corpus need not be prepared first."""
    filled = [file for file in inputs if file.size] or inputs
    return spread(filled, max(_LEAST_FILES, len(filled) * _LEAST_BYTES // max(sum(file.size for file in filled), 1)))
