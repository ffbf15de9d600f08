"""The stages from tally to report, and reading their results."""

from collections import Counter

from kletter_hpc.common.hashing import sha256
from kletter_hpc.config.release import SOURCE_SUFFIX, VALIDATION, SplitConfig
from kletter_hpc.stages.quality.stages import PILOT, PROXY, SCORE, too_few_to_score
from kletter_hpc.stages.release.card import CARD, withdraw_card
from kletter_hpc.stages.release.records import Plan, PlanOutline, SplitFile, Topics, split_configs
from kletter_hpc.stages.release.results import ablation_results_path
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE, task_for_each_shard
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import ONLY, Needs, Stage, Task, for_each_task, imported

_SELECTING = Needs(("select",))


def _floor(split: SplitConfig) -> list[float]:
    return [] if split.min_worst_window is None else [split.min_worst_window]


def _plan_tasks(run: RunFolder) -> dict[str, Task]:
    """Return a task for each split, so that changing one split leaves the others as they are."""
    select = run.config.select
    assert select
    tasks = {
        name: Task((split.min_score, split.keep_share, split.tokens or select.tokens, *_floor(split)))
        for name, split in split_configs(run.config).items()
    }
    return tasks | {VALIDATION: Task()} if TALLY.planned(run) else {}


def output_files(run: RunFolder) -> dict[str, tuple[str, int]]:
    """Return each file's split and its number there, by the label of the select task that writes it."""
    outlines = PLAN.results(run).items()
    return {f"{name}-{n:05d}": (name, n) for name, plan in outlines for n in range(plan.splits[name].files)}


def _select_tasks(run: RunFolder) -> dict[str, Task]:
    splits = {label: name for label, (name, _) in output_files(run).items()}
    # While a lost plan is made again, the files of its split stay, unless their names show that it has changed.
    unplanned = PLAN.planned(run).keys() - PLAN.results(run).keys()
    for label in (task.rpartition("-")[0] for task in sorted(run.committed(SELECT.name))) if unplanned else ():
        if (name := label.rpartition("-")[0]) in unplanned:
            splits[label] = name
    # Any shuffle gives a split's file the same documents, whatever other splits it serves.
    return {label: Task(reads={PLAN: [name], SHUFFLE: []}) for label, name in splits.items()}


def _split_patterns(run: RunFolder) -> list[str]:
    """Match only names that this run writes, since users keep their own files under splits/ too."""
    endings = ("jsonl", "jsonl.zst"), ("parquet", "parquet"), ("megatron", "bin"), ("megatron", "idx")
    folders = [name + side for name in (*split_configs(run.config), VALIDATION) for side in ("", SOURCE_SUFFIX)]
    return [f"splits/{kind}/{folder}/{'[0-9]' * 5}.{suffix}" for folder in folders for kind, suffix in endings]


def _planned_documents(run: RunFolder) -> dict[str, int]:
    return {name: plan.splits[name].documents for name, plan in PLAN.results(run).items()}


def _incomplete_split(run: RunFolder, _finished: bool) -> str | None:
    written, uncounted, results = Counter[str](), set(), SELECT.results(run)
    for label, (name, _) in output_files(run).items():
        if label in results and (documents := results[label].documents) is not None:
            written[name] += documents
        else:
            uncounted.add(name)
    for name, planned in _planned_documents(run).items():
        if name not in uncounted and written[name] != planned:
            return (
                f"the split {name} holds {written[name]:,} documents, but its plan has {planned:,}. "
                f"Remove {run.work(SHUFFLE.name)} and {run.work(SELECT.name)}, and run or submit again"
            )
    return None


def _report_settings(run: RunFolder) -> object:
    results = ablation_results_path(run.config)
    intake = run.corpus.settings.instalments[-1].key
    return run.config.report.model_dump(), results and results.exists() and sha256(results), intake


TALLY = Stage(
    "tally",
    for_each_task("stages.release.tally:tally_shard"),
    _SELECTING,
    Manifest,
    reads=(TRANSLATE, SCORE),
    settings=lambda run: (
        run.settings.models["select.tokenizer"].digest,
        run.config.select.model_dump(include={"seed", "exclude_warnings", "keep_unchanged"}),
    ),
    tasks=lambda run: {} if too_few_to_score(run) else task_for_each_shard(run, SCORE),
    table="select",
)
PLAN = Stage(
    "plan",
    for_each_task("stages.release.plan:plan_split"),
    _SELECTING,
    PlanOutline,
    reads=(TRANSLATE, TALLY),
    settings=lambda run: (run.config.select.validation_documents, run.config.select.file_tokens),
    tasks=_plan_tasks,
    before_withdrawal=imported("stages.release.held_out:remember_plans"),
    table="select",
)
SHUFFLE = Stage(
    "shuffle",
    for_each_task("stages.release.shuffle:shuffle_shard"),
    _SELECTING,
    Manifest,
    reads=(TRANSLATE, TALLY, PLAN),
    settings=lambda run: (run.config.select.source, list(PLAN.planned(run))),
    tasks=lambda run: task_for_each_shard(run, TALLY) if PLAN.planned(run) else {},
    table="select",
)
SELECT = Stage(
    "select",
    for_each_task("stages.release.export:write_file"),
    _SELECTING,
    SplitFile,
    reads=(PLAN, SHUFFLE),
    settings=lambda run: run.config.select.model_dump(include={"source", "formats", "end_token"}),
    tasks=_select_tasks,
    table="select",
    problem=_incomplete_split,
    publishes=_split_patterns,
    prove=imported("stages.release.export:count_documents"),
    expected=lambda run: {f"documents of the split {name}": count for name, count in _planned_documents(run).items()},
)
TOPICS = Stage(
    "topics",
    for_each_task("stages.release.topics:name_clusters"),
    Needs(("translate", "topics"), gpus=True),
    Topics,
    reads=(SCORE,),
    settings=lambda run: run.config.topics.prompt_tokens,
    tasks=lambda run: {ONLY: Task()} if SCORE.planned(run) else {},
    table="topics",
    check=TRANSLATE.check,
)
REPORT = Stage(
    "report",
    for_each_task("stages.release.report:report_task"),
    Needs(("report",)),
    Manifest,
    reads=(TRANSLATE, PILOT, PROXY, SCORE, PLAN, SELECT, TOPICS),
    settings=_report_settings,
    editable=lambda run: ["report/index.html", *([CARD] if splits_written(run) else [])],
    before_withdrawal=withdraw_card,
    reads_usage=True,
)


def read_plan(run: RunFolder) -> Plan | None:
    """Return the plans of all splits as one, or None unless all are made."""
    if not PLAN.is_complete(run):
        return None
    splits = {}
    for name in PLAN.planned(run):
        plan = Plan.read(PLAN.manifest_path(run, name))
        if name != VALIDATION or plan.validation_keys:
            splits[name] = plan.splits[name]
    return plan.model_copy(update={"splits": splits})


def splits_written(run: RunFolder) -> bool:
    return PLAN.is_complete(run) and len(SELECT.results(run)) == len(SELECT.planned(run))


def read_topics(run: RunFolder) -> dict[str, str]:
    """Return the model-labelled name of each cluster, or nothing if the topics stage has not finished."""
    return topics.names if (topics := TOPICS.results(run).get(ONLY)) else {}
