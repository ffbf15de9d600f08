"""The stages from tally to report. What does their work is imported when a task needs it."""

from contextlib import nullcontext

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.engines import check_engine
from kletter_hpc.experiments.ablate.records import read_results, results_task
from kletter_hpc.stages.release.records import plan_task, select_tasks, shuffle_tasks, splits_written, tally_tasks
from kletter_hpc.stages.release.topics import name_clusters, topics_task
from kletter_hpc.store import files
from kletter_hpc.store.commit import withdraw
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, lazy


def report_task(run: RunFolder) -> str:
    """It is made anew after any other commit."""
    stages = [stage for stage in files.names(run.path / "work") if stage != "report"]
    commits = {
        stage: sorted((task, run.manifest(stage, task).stat().st_size) for task in run.committed(stage))
        for stage in stages
    }
    tables = run.config.model_dump(mode="json", include={"quality", "select", "topics", "report"})
    ablation = read_results(run.config)
    return fingerprint(commits, tables, ablation and ablation.attempt)


def reopen_report(run: RunFolder) -> None:
    """The page and the card are not committed files, since `kletter report` and the user may rewrite them."""
    card, current = run.path / "splits" / "README.md", (run.path / "report" / "index.html").exists()
    if run.config.select:
        if not splits_written(run):
            card.unlink(missing_ok=True)
        current &= card.exists()
    for task in () if current else run.committed("report"):
        withdraw(run, "report", task)


TALLY = Stage(
    "tally", lambda run: list(tally_tasks(run).values()), lazy("stages.release.tally:tally_shard"), table="select"
)
PLAN = Stage("plan", lambda run: [plan_task(run)], lazy("stages.release.plan:plan_splits"), table="select")
SHUFFLE = Stage(
    "shuffle", lambda run: list(shuffle_tasks(run).values()), lazy("stages.release.shuffle:deal_shard"), table="select"
)
SELECT = Stage("select", lambda run: list(select_tasks(run)), lazy("stages.release.export:write_file"), table="select")
TOPICS = Stage(
    "topics",
    lambda run: [topics_task(run)],
    lambda _: nullcontext(name_clusters),
    uses_gpus=True,
    table="topics",
    check=lambda run, thorough: check_engine(run.frozen, thorough),
    starts_engine=True,
)
REPORT = Stage("report", lambda run: [report_task(run)], lazy("stages.release.report:report_stage"), reads_usage=True)
PAGE = Stage(
    "report", lambda run: [results_task(run)], lazy("stages.release.ablation:write_page"), writes="report/index.html"
)
