"""Resolving the inputs, prompt and models that a config names, and refusing changes that its run cannot take.

Nothing here writes to the run's folder.
"""

from functools import cache
from pathlib import Path

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.preview import preview, preview_criteria
from kletter_hpc.stages.instalments import Choice
from kletter_hpc.stages.prepare import plan
from kletter_hpc.stages.prepare.changes import find_input, refuse_changed_input
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate import identity, terms
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.teachers.base import resolve_teacher
from kletter_hpc.text.tokens import Tokenizer, load_tokenizer


def resolve(config: Config, *, adopt: bool = False, accept_changes: bool = False) -> RunSettings:
    """Return a run's settings.

    With `adopt`, translations whose settings are lost count as made by this config. With `accept_changes`, a run that
    has begun may take in new files and go on with another recipe.
    """
    run, config = RunFolder(config.run_dir), config.model_copy(update={"tune": None, "redo": None})
    if not run.exists:
        run.settings_path = run.grown_settings_path
    pinned, (root, inputs) = run.pinned_models("run"), find_input(run, config)
    has_begun = run.exists and identity.recall(run) is not None
    if run.exists:
        refuse_changed_input(run, root, inputs, has_begun, accept_changes)
    settings = resolve_input(config, pinned, root, inputs, Choice.of(config.input))
    if has_begun:
        settings.prepare_tasks, settings.instalments = plan.grow(run, config, root, inputs, accept_changes)
        if (
            run.settings.has_changed_tokenizer
            or run.settings.corpus_tokenizer.digest != settings.corpus_tokenizer.digest
        ):
            counted_in = settings.models["corpus.tokenizer"] = hub.find_again(
                run.settings.corpus_tokenizer, config.folder
            )
            if config.select and not config.select.tokenizer:
                settings.models["select.tokenizer"] = counted_in
    identity.refuse_changes(run, settings, adopt=adopt, accept_changes=accept_changes)
    return settings


def resolve_input(
    config: Config, pinned: dict[str, Model], root: Path, inputs: list[InputFile], choice: Choice
) -> RunSettings:
    """Return the settings of a new folder that takes its rows from these input files."""
    found: dict[str, Model] = {}

    @cache
    def detokenizer() -> Tokenizer:
        found["input.detokenizer"] = _find(config, pinned, "input.detokenizer", config.input.detokenizer)
        return load_tokenizer(found["input.detokenizer"].path)

    if all((root / file.name).exists() for file in inputs):
        preview(config.input, root, inputs, detokenizer)
        preview_criteria(config.input, root, inputs)
    elif "input.detokenizer" in pinned:
        detokenizer()
    prompt = read_prompt(config)
    found |= resolve_models(config, pinned)
    groups = plan.group_files(config, inputs, found["engine.tokenizer"].digest)
    settings = RunSettings(
        config=config,
        models=found,
        prompt=prompt,
        input_root=root,
        prepare_tasks=groups,
        instalments=[plan.first_instalment(config, groups, choice)],
    )
    validate(settings)
    return settings


def resolve_models(config: Config, pinned: dict[str, Model], counted_in: Model | None = None) -> dict[str, Model]:
    """Find or download the config's models. `counted_in` is the corpus's tokenizer, if that is not the engine's."""
    engine, found = config.engine, {}
    revision = None if engine.tokenizer else engine.revision
    found["engine.tokenizer"] = _find(config, pinned, "engine.tokenizer", engine.tokenizer or engine.model, revision)
    if not engine.is_remote:
        found["engine.model"] = _find(config, pinned, "engine.model", engine.model, engine.revision)
    if name := config.checks.language_model:
        found["checks.language_model"] = hub.resolve_file(name, config.folder, pinned.get("checks.language_model"))
    if name := config.translate.glossary:
        found[terms.KEY] = terms.resolve_glossary(name, config.path(name))
    if quality := config.quality:
        found |= resolve_teacher(quality, config.folder, pinned)
    if select := config.select:
        configured = _find(config, pinned, "select.tokenizer", select.tokenizer) if select.tokenizer else None
        found["select.tokenizer"] = configured or counted_in or found["engine.tokenizer"]
        if "megatron" in select.formats:
            load_tokenizer(found["select.tokenizer"].path).end_of_text(select.end_token)
    return found


def _find(config: Config, pinned: dict[str, Model], key: str, name: str, revision: str | None = None) -> Model:
    try:
        return hub.resolve(
            name, config.folder, weights=key == "engine.model", revision=revision, pinned=pinned.get(key)
        )
    except KletterError as error:
        note = " (by default engine.model)" if key == "engine.tokenizer" and not config.engine.tokenizer else ""
        raise KletterError(f"{key}{note}: {error}") from None
