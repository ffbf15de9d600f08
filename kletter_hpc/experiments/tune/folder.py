"""A folder of trials, and its settings. `kletter tune` and `kletter redo --trial` both work in one."""

from functools import cached_property

from kletter_hpc.stages.run import RunFolder, RunSettings


class TrialSettings(RunSettings):
    kind: str = "tune"
    candidates: dict[str, RunSettings | str]
    """The settings of each candidate, or why it cannot run."""
    corpus_scale: float
    """The size of the whole input, divided by that of the files which the trials sample."""

    @property
    def runnable(self) -> dict[str, RunSettings]:
        """Return the settings of the candidates that can run, by name."""
        return {name: each for name, each in self.candidates.items() if isinstance(each, RunSettings)}


class TrialFolder(RunFolder):
    settings_type = TrialSettings
    command = "`kletter tune`"

    @cached_property
    def settings(self) -> TrialSettings:
        return TrialSettings.read(self.settings_path)


class CascadeFolder(TrialFolder):
    command = "`kletter redo --trial`"
