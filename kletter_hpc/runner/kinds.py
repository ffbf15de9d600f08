"""The kinds of folder, each with its stages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kletter_hpc.experiments.ablate import stages as ablate
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.redo.cascade import CASCADE
from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.experiments.redo.stages import PICK, TRANSLATE_AGAIN, count_redo
from kletter_hpc.experiments.tune.folder import CascadeFolder, TrialFolder
from kletter_hpc.experiments.tune.stages import CHOOSE
from kletter_hpc.stages.release.stages import REPORT
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.progress import Counts, count_translation
from kletter_hpc.store.attempts import Heartbeat
from kletter_hpc.store.folder import Folder, Settings
from kletter_hpc.store.stage import Stage


@dataclass(frozen=True)
class Kind:
    """One kind of folder, such as a run or an ablation, with its stages."""

    folder_type: type[Folder]
    last: Stage[Any]
    """The final stage. The other stages are those that this one reads, directly or not."""
    variants: tuple[Stage[Any], ...] = ()
    """Stages that take the place of those with the same name."""
    count: Callable[[Any, list[Heartbeat]], Counts] = lambda _run, _beats: Counts()

    def reads(self, stage: Stage[Any]) -> dict[str, Stage[Any]]:
        """Return the stages that `stage` reads in this kind of folder, by the names under which it declares them."""
        actual = {variant.name: variant for variant in self.variants}
        actual |= {name: stand_in for name, stand_in in self.folder_type.stand_ins.items() if stand_in is not stage}
        return {read.name: read if read in self.variants else actual.get(read.name, read) for read in stage.reads}

    @cached_property
    def stages(self) -> dict[str, Stage[Any]]:
        """Return its stages by name. Each comes after all that it reads."""
        ordered: dict[str, Stage[Any]] = {}

        def visit(stage: Stage[Any]) -> None:
            if stage.name not in ordered:
                for read in self.reads(stage).values():
                    visit(read)
                ordered[stage.name] = stage

        visit(self.last)
        return ordered


KINDS = {
    "run": Kind(RunFolder, REPORT, count=count_translation),
    "redo": Kind(RedoFolder, REPORT, (PICK, TRANSLATE_AGAIN), count_redo),
    "tune": Kind(TrialFolder, CHOOSE),
    "cascade": Kind(CascadeFolder, CASCADE),
    "ablate": Kind(AblationFolder, ablate.PAGE),
}


def kind_of(run: Folder) -> Kind:
    return KINDS[run.settings.kind]


def folder_at(path: Path) -> Folder:
    """Return the folder as the kind that it is. One that does not exist yet counts as a run."""
    folder = Folder(path)
    return KINDS[folder.stored_kind if folder.exists else "run"].folder_type(path)


def folder_of(settings: Settings) -> Folder:
    """Return a folder of the right kind for these settings."""
    return KINDS[settings.kind].folder_type.of(settings)
