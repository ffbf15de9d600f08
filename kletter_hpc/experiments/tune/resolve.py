"""The settings of a folder of trials, and what they will cost."""

from collections.abc import Sequence

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.common.parallel import spread
from kletter_hpc.config import Config
from kletter_hpc.config.variants import BASE, TuneConfig, Variant
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.stages.resolve import resolve_input, resolve_models
from kletter_hpc.stages.run import Frozen
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.store.folder import RunFolder

_LEAST_FILES, _LEAST_BYTES = 16, 4 << 30
_USUAL_STARTUP_MINUTES = 15


def tune_config(config: Config, only: Sequence[str] = ()) -> Config:
    """That of the trials' folder. Its `tune.dir` is the user's `run.dir`, which the tuned config gets back."""
    tune = config.tune or TuneConfig()
    for name in set(only) - {BASE, *tune.candidates}:
        raise KletterError(f"there is no candidate '{name}'; the candidates are {', '.join([BASE, *tune.candidates])}")
    candidates = {name: own for name, own in tune.candidates.items() if name in only or not only}
    own = config.model_copy(deep=True)
    own.run.dir = str(config.side_folders["tune"])
    own.tune = tune.model_copy(update={"dir": config.run.dir, "candidates": candidates})
    return own


def cost_of(config: Config) -> str:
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
        f"{count * gpus * most / 60:,.1f} without preemptions{', plus the teacher' * bool(config.quality)}. "
        f"The models are {', '.join(models)}"
    )


def resolve_trials(config: Config, kind: str) -> Frozen:
    assert config.tune
    frozen, run = resolve_input(config, kind, _some_files), RunFolder(config.run_dir)
    before = run.frozen.candidates if run.exists else {}
    for name, variant in {BASE: Variant(), **config.tune.candidates}.items():
        earlier = before.get(name)
        own = resolve_variant(config, variant, frozen, earlier.models if isinstance(earlier, Frozen) else frozen.models)
        if isinstance(own, str) and kind == "cascade":
            raise KletterError(f"{name}: {own}")  # one model alone would be of no use
        frozen.candidates[name] = own
    return frozen


def resolve_variant(config: Config, variant: Variant, base: Frozen, pinned: dict[str, Model]) -> Frozen | str:
    """What it translates with, or why it cannot."""
    own = config.varied(variant).model_copy(update={"quality": None, "select": None, "topics": None})
    try:
        models, prompt = resolve_models(own, pinned), read_prompt(own)
        validate(
            frozen := Frozen(config=own, models=models, prompt=prompt, input_root=base.input_root, prepare_tasks={})
        )
    except KletterError as error:
        return str(error)
    return frozen


def _some_files(inputs: list[InputFile]) -> list[InputFile]:
    """Enough to sample from, so that the whole corpus need not be prepared first."""
    filled = [file for file in inputs if file.size] or inputs
    return spread(filled, max(_LEAST_FILES, len(filled) * _LEAST_BYTES // max(sum(file.size for file in filled), 1)))
