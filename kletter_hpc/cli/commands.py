"""The commands. Each imports what it needs when it is called, so that --help is quick."""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import kletter_hpc
from kletter_hpc.cli import experiments
from kletter_hpc.common.errors import KletterError

app = typer.Typer(
    help="Translate a pretraining corpus with an LLM, here or on SLURM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="The run's TOML file.")]
ConfigOrFolder = Annotated[Path, Argument(metavar="CONFIG", help="The run's TOML file, or its folder.")]
Until = Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")]
Shards = Annotated[int | None, Option(metavar="N", help="Translate only N evenly spread shards, as a trial.")]
AcceptChanges = Annotated[
    bool,
    Option("--accept-changes", help="Take in new input files, or go on with another prompt, model or sampling."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be translated and its cost, and change nothing.")]
Target = Annotated[str, Option(metavar="CODE", help="The language of the translations (the field mt).")]
Source = Annotated[str, Option(metavar="CODE", help="The language of the sources (the field src).")]
LanguageModel = Annotated[
    str | None, Option(metavar="FILE", help="A fastText language identifier, as a local file or on the Hub.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("kletter-hpc"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(folder: Annotated[Path, Argument(metavar="[DIR]", help="The folder to work in.")] = Path("demo")) -> None:
    """Run the pipeline on a bundled sample, on a CPU."""
    from kletter_hpc.cli.starters import run_demo

    run_demo(folder)


@app.command()
def init(
    template: Annotated[
        str, Argument(metavar="TEMPLATE", help="b200, cascade, paper, single-gpu, openai, cpu or ablate.")
    ],
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The file to write, by default TEMPLATE.toml. Give - to print it.")
    ] = None,
) -> None:
    """Write a commented config from a template."""
    from kletter_hpc.cli.starters import write_template

    write_template(template, file)


@app.command()
def run(
    config: ConfigFile,
    until: Until = None,
    shards: Shards = None,
    accept_changes: AcceptChanges = False,
    dry_run: DryRun = False,
) -> None:
    """Do the run's unfinished work on this machine."""
    if dry_run:
        print(kletter_hpc.estimate(config, shards=shards, accept_changes=accept_changes))
    else:
        kletter_hpc.run(config, until=until, shards=shards, accept_changes=accept_changes)


@app.command()
def submit(
    config: ConfigFile,
    until: Until = None,
    shards: Shards = None,
    wait: Annotated[bool, Option("--wait", help="Return when the work is complete.")] = False,
    accept_changes: AcceptChanges = False,
    dry_run: DryRun = False,
    scripts: Annotated[bool, Option("--scripts", help="With --dry-run, print the batch scripts too.")] = False,
    max_parallel: Annotated[int | None, Option(metavar="N", help="Translate N shards at once, from now on.")] = None,
    checks: Annotated[bool, Option(help="Check the SLURM resources and the interpreters before queueing.")] = True,
) -> None:
    """Queue the run's unfinished work on SLURM. It is safe to repeat."""
    submission = kletter_hpc.submit(
        config,
        until=until,
        shards=shards,
        wait=wait,
        dry_run=dry_run,
        max_parallel=max_parallel,
        checks=checks,
        accept_changes=accept_changes,
        scripts=scripts,
    )
    for line in [submission.plan] if submission.plan else [] if wait else submission.job_ids:
        print(line)


@app.command()
def status(
    config: ConfigOrFolder,
    json: Json = False,
    watch: Annotated[bool, Option("--watch", help="Repeat until the run is complete.")] = False,
    interval: Annotated[float, Option(min=2, help="Seconds between updates with --watch.")] = 30,
) -> None:
    """Show the run's progress, cost and problems."""
    from kletter_hpc.cli.show_status import print_status

    while True:
        result = kletter_hpc.status(config)
        if json:
            print(result.model_dump_json(), flush=True)
        else:
            print_status(result, clear=watch)
        if result.complete or not watch:
            return
        time.sleep(interval)


@app.command()
def cancel(config: ConfigOrFolder) -> None:
    """Take the run's jobs out of the queue. Finished work is kept."""
    print(
        f"cancelled {kletter_hpc.cancel(config)} jobs. To resume, repeat the command that queued them.", file=sys.stderr
    )


@app.command()
def verify(
    config: ConfigOrFolder,
    repair: Annotated[
        bool, Option("--repair", help="Relink or rebuild lost files, and set damaged ones aside.")
    ] = False,
    slurm: Annotated[bool, Option("--slurm", help="Read the files in a job array, and wait for it.")] = False,
) -> None:
    """Prove that no row is lost or doubled, and that every file is whole."""
    result = kletter_hpc.verify(config, repair=repair, slurm=slurm)
    skipped = f", {result.skipped:,} skipped" if result.skipped else ""
    print(f"{result.rows:,} input rows: {result.translated:,} translated, {result.rejected:,} rejected{skipped}")
    if result.repaired:
        print("\n  ".join([f"{len(result.repaired):,} problems were dealt with:", *result.repaired[:20]]))
        print("Run or submit again to redo any task whose files could not be rebuilt.")
    if result.problems:
        remedy = "`kletter verify --repair` repairs what it can, and deletes no translation."
        lines = ["the run does not verify:", *result.problems[:20]]
        raise KletterError("\n  ".join(lines) + ("\nThese cannot be repaired here." if repair else f"\n{remedy}"))
    if result.unfinished:
        raise KletterError(
            f"the finished files are intact, but {len(result.unfinished):,} shards are not translated yet"
        )
    print("every row is in exactly one place, in source order, and every file is whole")


@app.command()
def check(
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="JSONL or Parquet with src and mt.", exists=True)],
    target: Target = "de",
    source: Source = "en",
    language_model: LanguageModel = None,
) -> None:
    """Print the faults and warnings of each pair, as JSON lines."""
    from kletter_hpc.cli.pairs import print_checks

    print_checks(kletter_hpc.check(pairs, target=target, source=source, language_model=language_model))


@app.command()
def score(
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="JSONL or Parquet with src and mt.", exists=True)],
    teacher: Annotated[
        str | None, Option(metavar="NAME", help="comet (the default), metricx, judge or similarity.")
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The teacher's Hub name, folder or checkpoint.")] = None,
    python: Annotated[str | None, Option(metavar="FILE", help="The interpreter that has its libraries.")] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="A run's config, whose teacher, engine and languages are the defaults."),
    ] = None,
    target: Annotated[str | None, Option(metavar="CODE", help="The language of mt; by default de.")] = None,
    source: Annotated[str | None, Option(metavar="CODE", help="The language of src; by default en.")] = None,
) -> None:
    """Print a teacher's score of each pair, as JSON lines."""
    from kletter_hpc.cli.pairs import print_teacher_scores

    print_teacher_scores(
        kletter_hpc.score_pairs(
            pairs, teacher=teacher, model=model, python=python, config=config, target=target, source=source
        )
    )


@app.command()
def show(
    config: ConfigOrFolder,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Show the documents with this id.")] = None,
    reason: Annotated[
        str | None, Option(help="Show documents with this reject reason or warning; `any` shows rejects of any reason.")
    ] = None,
    sample: Annotated[int, Option(metavar="N", min=1, help="How many to show.")] = 5,
    seed: Annotated[int, Option(help="Another seed gives another sample.")] = 0,
    json: Json = False,
) -> None:
    """Show sources and translations side by side."""
    from kletter_hpc.cli.pairs import print_documents

    print_documents(kletter_hpc.show(config, id=id, reason=reason, sample=sample, seed=seed), json)


@app.command()
def report(config: ConfigOrFolder) -> None:
    """Write the report now, even if the run is unfinished."""
    print(kletter_hpc.report(config))


@app.command()
def doctor(config: ConfigFile) -> None:
    """Download the models, and find what would fail in the queue."""
    errors = 0
    for level, subject, message in kletter_hpc.doctor(config):
        print(f"{level:8}{subject}: {message}", flush=True)
        errors += level == "error"
    if errors:
        raise KletterError(f"{errors} of these would stop the run")


class UsageFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    prometheus = "prometheus"


@app.command()
def usage(
    runs: Annotated[list[Path], Argument(metavar="CONFIG...", help="Config files or run folders.")],
    format: Annotated[UsageFormat, Option(help="The output format.")] = UsageFormat.table,
    json: Json = False,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write to this file, replacing it atomically.")] = None,
) -> None:
    """Count the GPU-hours of every attempt, over one run or several."""
    from kletter_hpc.cli.show_usage import render
    from kletter_hpc.store.files import replace

    text = render(kletter_hpc.usage(*runs), "json" if json else format)
    if output:
        replace(output, text.encode())
    else:
        print(text, end="")


app.add_typer(experiments.app)
proxy = typer.Typer(help="Train and use a quality proxy without a run.", no_args_is_help=True)
app.add_typer(proxy, name="proxy")


@proxy.command("train")
def proxy_train(
    labels: Annotated[Path, Argument(metavar="LABELS", help="Rows with src, mt, score and maybe group.", exists=True)],
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to write.")],
    target_only: Annotated[bool, Option("--target-only", help="Let the proxy see only the translation.")] = False,
    paper: Annotated[bool, Option("--paper", help="Like --target-only, with only the paper's features.")] = False,
    teacher: Annotated[
        str | None, Option(metavar="NAME", help="The model that gave the scores; it is only recorded.")
    ] = None,
    target: Target = "de",
    source: Source = "en",
    language_model: LanguageModel = None,
) -> None:
    """Train a proxy, and print its validation as JSON."""
    description = kletter_hpc.train_proxy(
        labels,
        out,
        features="paper" if paper else "target-only" if target_only else "paired",
        target=target,
        source=source,
        teacher=teacher,
        language_model=language_model,
    )
    print(description.validation.model_dump_json(exclude={"points"}))


@proxy.command("score")
def proxy_score(
    folder: Annotated[Path, Argument(metavar="DIR", help="A model folder.")],
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Rows with src and mt, or text.", exists=True)],
    language_model: LanguageModel = None,
) -> None:
    """Print each row's proxy_score, as JSON lines."""
    from kletter_hpc.cli.pairs import print_scores

    print_scores(kletter_hpc.score(folder, *files, language_model=language_model))
