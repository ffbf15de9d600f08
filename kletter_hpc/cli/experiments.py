"""The commands tune, redo and ablate."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import kletter_hpc
from kletter_hpc.common.errors import KletterError

app = typer.Typer()

ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="A TOML file.")]
Slurm = Annotated[
    bool | None, Option("--slurm/--here", help="Where to work; by default on SLURM if the config has [slurm].")
]
Wait = Annotated[bool, Option("--wait", help="On SLURM, return when the work is complete.")]
Until = Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")]
Retry = Annotated[bool, Option("--retry", help="Try again the candidates that failed.")]
DryRun = Annotated[bool, Option("--dry-run", help="State the cost of the trials, and stop.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def tune(
    config: ConfigFile,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Try only this candidate and base. May be repeated.")
    ] = None,
    retry: Retry = False,
    slurm: Slurm = None,
    wait: Wait = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Find the fastest settings that lose no quality, on your nodes."""
    from kletter_hpc.cli.show_experiments import tuning_text

    if tuning := kletter_hpc.tune(config, only=only or (), retry=retry, slurm=slurm, wait=wait, dry_run=dry_run):
        print(tuning.model_dump_json() if json else tuning_text(tuning))
        if not tuning.chosen:
            raise KletterError("no candidate can be chosen; fix the causes above, and add --retry")


@app.command()
def redo(
    config: ConfigFile,
    dir: Annotated[str | None, Option("--dir", metavar="DIR", help="The new run folder.")] = None,
    min_score: Annotated[float | None, Option(metavar="X", help="Also redo what scores below this.")] = None,
    share: Annotated[
        float | None, Option(metavar="X", help="Also redo the worst-scoring share X of the tokens, such as 0.2.")
    ] = None,
    recipe: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also redo what this recipe has made. May be repeated.")
    ] = None,
    warning: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also redo what has this warning. May be repeated.")
    ] = None,
    new_wins: Annotated[bool, Option("--new-wins", help="Keep the new translation even if it seems worse.")] = False,
    trial: Annotated[
        bool, Option("--trial", help="Only try a sample, and show the score and GPU-hours for each share.")
    ] = False,
    until: Until = None,
    retry: Retry = False,
    slurm: Slurm = None,
    wait: Wait = False,
    dry_run: Annotated[bool, Option("--dry-run", help="State what it would do, and stop.")] = False,
    json: Json = False,
) -> None:
    """Translate rejects and picked documents again, into a new run."""
    from kletter_hpc.cli.show_experiments import cascade_text

    if trial and (dir or until or recipe or warning or new_wins or share is not None or min_score is not None):
        raise KletterError(
            "--trial tries every share, in a folder of its own; leave out --dir, --until and what picks documents"
        )
    if retry and not trial:
        raise KletterError("--retry is for the candidates of --trial. To resume a redo, repeat it without --retry")
    if not trial:
        status = kletter_hpc.redo(
            config,
            dir=dir,
            min_score=min_score,
            share=share,
            recipes=recipe or (),
            warnings=warning or (),
            new_wins=new_wins,
            until=until,
            slurm=slurm,
            wait=wait,
            dry_run=dry_run,
        )
        if status:
            print(status.model_dump_json() if json else status.run)
    elif cascade := kletter_hpc.redo_trial(config, retry=retry, slurm=slurm, wait=wait, dry_run=dry_run):
        print(cascade.model_dump_json() if json else cascade_text(cascade))


@app.command()
def ablate(
    config: ConfigFile, until: Until = None, slurm: Slurm = None, wait: Wait = False, json: Json = False
) -> None:
    """Train a model on each corpus, and compare the models."""
    from kletter_hpc.cli.show_experiments import results_text

    if results := kletter_hpc.ablate(config, until=until, slurm=slurm, wait=wait):
        print(results.model_dump_json() if json else results_text(results))
