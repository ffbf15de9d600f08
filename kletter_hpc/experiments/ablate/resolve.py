"""The settings of an ablation. An arm that could not be compared fairly is refused before any work."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.hub import Model
from kletter_hpc.config.ablate import AblationConfig, ArmConfig
from kletter_hpc.config.release import VALIDATION
from kletter_hpc.config.schema import InputConfig
from kletter_hpc.experiments.ablate.folder import AblationFolder, AblationSettings, Corpus
from kletter_hpc.inputs.discover import discover
from kletter_hpc.inputs.preview import preview
from kletter_hpc.stages.release.stages import SELECT, read_plan, splits_written
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.text.tokens import Tokenizer, load_tokenizer


def resolve_ablation(config: AblationConfig, read_run: Callable[[Path], RunFolder]) -> AblationSettings:
    """Return the settings of an ablation. `read_run` opens a run folder with its plans, for the splits in it."""
    pinned, model = AblationFolder(config.run_dir).pinned_models("ablate"), config.model
    tokenizer = hub.resolve(model.tokenizer or model.name, config.folder, pinned=pinned.get("model.tokenizer"))
    architecture = hub.resolve_file(f"{model.name}/config.json", config.folder, pinned.get("model.name"))
    found = {"model.name": architecture, "model.tokenizer": tokenizer}
    settings, size = json.loads(architecture.path.read_bytes()), load_tokenizer(tokenizer.path).size
    if (settings | model.overrides).get("vocab_size", size) < size:
        raise KletterError(f"the tokenizer has {size:,} tokens, more than the model; set model.overrides.vocab_size")
    end_token = load_tokenizer(tokenizer.path).end_of_text(model.end_token)

    @cache
    def detokenizer() -> Tokenizer:
        name = InputConfig.model_fields["detokenizer"].default
        found["detokenizer"] = hub.resolve(name, config.folder, pinned=pinned.get("detokenizer"))
        return load_tokenizer(found["detokenizer"].path)

    corpora = {}
    for name, arm in config.arms.items():
        try:
            if arm.paths:
                root, inputs = discover(config, arm.paths, "paths")
                preview(input_config(arm), root, inputs, detokenizer)
                samples = [hub.sample_digest([root / file.name]) for file in inputs]
                corpora[name] = Corpus(digest=fingerprint(samples, arm.text_field), root=root, inputs=inputs)
            else:
                corpora[name] = _split(config, name, read_run(config.path(arm.run or "")), tokenizer, end_token)
        except KletterError as error:
            raise KletterError(f"arms.{name}: {str(error).removeprefix('input.')}") from None
    return AblationSettings(
        config=config, models=found, end_token=end_token, corpora=corpora, tasks_digest=_tasks_digest(config)
    )


def input_config(arm: ArmConfig) -> InputConfig:
    return InputConfig(paths=arm.paths or [], text_field=arm.text_field)


def too_little(tokens: int, needed: int) -> str:
    """Return the message for an arm that has fewer tokens than it needs."""
    return (
        f"it has {tokens:,} tokens to train on, and every arm gets the same, which is {needed:,} here. "
        "Nothing is repeated, so give it more or lower train.tokens"
    )


def _split(config: AblationConfig, name: str, run: RunFolder, tokenizer: Model, end_token: int) -> Corpus:
    """Return the corpus of an arm that trains on a run's split. Raise an error if the split does not fit."""
    arm = config.arms[name]
    if not run.exists or not (select := run.config.select) or not splits_written(run) or not (plan := read_plan(run)):
        raise KletterError(f"{run.path} is no run folder with finished splits")
    if arm.split not in plan.splits or arm.split == VALIDATION:
        raise KletterError(
            f"its run has the splits {', '.join(sorted(plan.splits.keys() - {VALIDATION}))}; set `split` to one of them"
        )
    same_tokens = run.settings.models["select.tokenizer"].digest == tokenizer.digest
    if "megatron" not in select.formats or not same_tokens:
        raise KletterError(
            f"its run has no Megatron files in the tokenizer {tokenizer.name}. Set select.tokenizer and select.formats "
            f"there, or give paths = ['{arm.run}/splits/jsonl/{arm.split}']"
        )
    if load_tokenizer(tokenizer.path).end_of_text(select.end_token) != end_token:
        raise KletterError("its run's select.end_token is not model.end_token; set both to the same token")
    if VALIDATION not in plan.splits:
        raise KletterError("its run has no validation set; raise select.validation_documents there")
    split = plan.splits[arm.split]
    if split.tokens + split.documents < config.tokens_needed(name):
        raise KletterError(too_little(split.tokens + split.documents, config.tokens_needed(name)))

    def token_files(wanted: str | None) -> dict[Path, str]:
        """Return each token file's checksum by its path in its attempt's folder, which no later selection reuses."""
        stored = (file for manifest in SELECT.results(run).values() for file in manifest.files)
        return {
            run.path / f.path: f.sha256
            for f in stored
            if (f.published or "").startswith(f"splits/megatron/{wanted}/") and f.path.endswith(".bin")
        }

    train, validation = token_files(arm.split), token_files(VALIDATION)
    digest = fingerprint(list(train.values()), list(validation.values()))
    return Corpus(digest=digest, train=list(train), validation=list(validation))


def _tasks_digest(config: AblationConfig) -> str:
    if not config.evaluate.include_path:
        return ""
    if not (folder := config.path(config.evaluate.include_path)).is_dir():
        raise KletterError(f"evaluate.include_path: there is no folder {folder}")
    return hub.sample_digest(sorted(p for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"))
