"""Resolving all that a config points to, and refusing what would change its run. Nothing here writes to the run."""

from collections.abc import Callable
from functools import cache

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile, discover
from kletter_hpc.inputs.preview import preview
from kletter_hpc.stages.prepare import plan
from kletter_hpc.stages.run import Frozen
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.teachers.pool import resolve_teacher
from kletter_hpc.text.tokens import Tokenizer, load_tokenizer


def resolve(config: Config) -> Frozen:
    frozen = resolve_input(config.model_copy(update={"tune": None, "redo": None}), "run")
    identity.refuse_changes(RunFolder(config.run_dir), frozen)
    return frozen


def resolve_input(
    config: Config, kind: str, choose: Callable[[list[InputFile]], list[InputFile]] = lambda inputs: inputs
) -> Frozen:
    """Of a folder that prepares the input files, or those that `choose` takes."""
    run = RunFolder(config.run_dir)
    pinned = run.pinned_models(kind)
    root, everything = discover(config, config.input.paths)
    inputs = choose(everything)
    if run.exists:
        plan.refuse_changed_input(run, root, inputs)
    found: dict[str, Model] = {}

    @cache
    def detokenizer() -> Tokenizer:
        found["input.detokenizer"] = _find(config, pinned, "input.detokenizer", config.input.detokenizer)
        return load_tokenizer(found["input.detokenizer"].path)

    preview(config.input, root, inputs, detokenizer)
    prompt = read_prompt(config)
    found |= resolve_models(config, pinned)
    frozen = Frozen(
        kind=kind,
        config=config,
        models=found,
        prompt=prompt,
        input_root=root,
        prepare_tasks=plan.plan_tasks(config, inputs, found["engine.tokenizer"].digest),
        corpus_scale=sum(file.size for file in everything) / sum(file.size for file in inputs),
    )
    validate(frozen)
    return frozen


def resolve_models(config: Config, pinned: dict[str, Model], counted_in: Model | None = None) -> dict[str, Model]:
    """Downloads what is missing. `counted_in` is the corpus's tokenizer, where that is not the engine's."""
    engine, found = config.engine, {}
    revision = None if engine.tokenizer else engine.revision
    found["engine.tokenizer"] = _find(config, pinned, "engine.tokenizer", engine.tokenizer or engine.model, revision)
    if engine.kind != "openai":
        found["engine.model"] = _find(config, pinned, "engine.model", engine.model, engine.revision)
    if name := config.checks.language_model:
        found["checks.language_model"] = hub.resolve_file(name, config.folder, pinned.get("checks.language_model"))
    if config.quality:
        found |= resolve_teacher(config, config.quality, pinned)
    if select := config.select:
        own = _find(config, pinned, "select.tokenizer", select.tokenizer) if select.tokenizer else None
        found["select.tokenizer"] = own or counted_in or found["engine.tokenizer"]
        if "megatron" in select.formats:
            load_tokenizer(found["select.tokenizer"].path).end_of_text(select.end_token)
    return found


def _find(config: Config, pinned: dict[str, Model], key: str, name: str, revision: str | None = None) -> Model:
    try:
        return hub.resolve(
            name, config.folder, weights=key == "engine.model", revision=revision, pinned=pinned.get(key)
        )
    except KletterError as error:
        unset = key == "engine.tokenizer" and not config.engine.tokenizer
        raise KletterError(f"{key}{' (by default engine.model)' * unset}: {error}") from None
