"""Dividing the input files into groups, and planning the instalment in which a run takes in more."""

from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.stages.instalments import Choice, Instalment, next_instalment
from kletter_hpc.stages.prepare.shards import fixed_instalments
from kletter_hpc.stages.prepare.stages import lost_scan
from kletter_hpc.stages.run import RunFolder

_TASK_BYTES = 1 << 30
_TASK_FILES = 2000

Groups = dict[str, list[InputFile]]


def part_tokens(config: Config) -> int:
    """Return the token limit of a part, which is small enough to make even shards and to fit in memory."""
    return max(1, min(config.translate.shard_tokens // 64, 1_000_000))


def group_files(config: Config, inputs: list[InputFile], tokenizer: str) -> Groups:
    """Group the files for tasks. A group's name is a fingerprint of its files and settings, and changes with them."""
    groups: list[list[InputFile]] = []
    size = 0
    for file in inputs:
        if not groups or size + file.size > _TASK_BYTES or len(groups[-1]) == _TASK_FILES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    fields = {key: value for key, value in config.input.fixed_keys().items() if key != "detokenizer"}
    settings = (fields, tokenizer, config.translate.bucket_edges, part_tokens(config))
    return {fingerprint(settings, [(f.name, f.size) for f in group]): group for group in groups}


def first_instalment(config: Config, groups: Groups, choice: Choice) -> Instalment:
    chooses = choice != Choice() or config.input.where
    return next_instalment([], list(groups), config.translate.shard_tokens, choice if chooses else None)


def grow(
    run: RunFolder, config: Config, root: Path, inputs: list[InputFile], accept_changes: bool
) -> tuple[Groups, list[Instalment]]:
    """Return the groups and instalments of a run that has begun to translate, with a new one if more is asked for."""
    instalments, found = fixed_instalments(run), {file.name: file for file in inputs}
    last, choice = instalments[-1], Choice.of(config.input)
    stored = list(run.settings.prepare_tasks.items())[: last.end_group]
    groups = {name: [found.pop(file.name) for file in group] for name, group in stored}
    groups |= group_files(config, list(found.values()), run.settings.corpus_tokenizer.digest)
    before = last.choice or Choice()
    if not found and choice == before:
        return groups, instalments
    accepted = run.settings.instalments[-1].choice or Choice()
    _refuse_other_choice(run, before, choice, accept_changes or accepted.deduplicate)
    # The old files are read again only if they may hold rows that are wanted now and were not before.
    wants_old_rows = choice.sample > before.sample or before.max_tokens is not None
    if wants_old_rows or choice.deduplicate != before.deduplicate:
        for file in (file for _, group in stored for file in group if not (root / file.name).exists()):
            raise KletterError(f"to choose further rows, the run needs all its input, and {root / file.name} is gone")
    if why := lost_scan(run, last):
        raise KletterError(
            f"the run cannot take in more, since a file in {run.work('scan')} is lost and {why}. "
            "Restore that input file, or translate the new input in a new run.dir"
        )
    chooses = last.choice or choice != Choice()
    first_group = 0 if wants_old_rows else last.end_group
    shard_tokens = config.translate.shard_tokens
    new = next_instalment(instalments, list(groups), shard_tokens, choice if chooses else None, first_group)
    return groups, [*instalments, new]


def _refuse_other_choice(run: RunFolder, before: Choice, now: Choice, may_deduplicate: bool) -> None:
    """Refuse a choice under which the run would not have taken the rows that it has."""

    def refuse(key: str, reason: str) -> KletterError:
        change = f"input.{key}: was {getattr(before, key)!r}, is {getattr(now, key)!r}"
        return KletterError(f"{run.path} has begun to translate the rows that it chose:\n  {change}\n{reason}")

    only_raised = "It can only be raised. To stop early, set run.max_gpu_hours, or give --shards."
    if now.sample < before.sample:
        raise refuse("sample", only_raised)
    if now.max_tokens and (before.max_tokens is None or now.max_tokens < before.max_tokens):
        raise refuse("max_tokens", only_raised)
    if now.max_tokens and now.rank_by != before.rank_by:
        raise refuse("rank_by", "Restore it, or set a new run.dir.")
    if now.deduplicate != before.deduplicate:
        if before != Choice():
            raise refuse("deduplicate", "Restore it, or set a new run.dir.")
        if not may_deduplicate:
            raise refuse("deduplicate", "With --accept-changes, new input files are deduplicated against all others.")
