"""Training a run's proxy on its pilot, and loading it again."""

import logging

from kletter_hpc.common.errors import MissingFile
from kletter_hpc.common.hashing import hash64
from kletter_hpc.stages.quality.proxy import FILES, Extractor, Proxy
from kletter_hpc.stages.quality.stages import PILOT, PROXY, read_pilot
from kletter_hpc.stages.quality.train import Label, summary, train
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal

log = logging.getLogger(__name__)


def train_on_pilot(run: RunFolder, attempt: Attempt) -> None:
    assert run.config.quality
    PILOT.all_results(run)
    labels = (
        Label(
            each.text,
            each.signals,
            each.score or 0,
            [hash64(each.source.strip())],
            1 / each.rate,
            {"cluster": each.cluster, "bucket": each.bucket},
        )
        for each in read_pilot(run)
    )
    teacher = run.config.quality.model_name
    filters = not run.config.teacher_scores_all
    log.info("%s", summary(train(labels, extractor_of(run), teacher, attempt.folder, attempt.check_stop, filters)))
    stored = [seal(run, attempt.folder / name, f"proxy/{name}") for name in FILES]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))


def extractor_of(run: RunFolder) -> Extractor:
    assert run.config.quality
    source, target = run.settings.languages
    return Extractor(run.config.quality.features, source.code, target.code, run.settings.language_model)


def proxy_of(run: RunFolder) -> Proxy:
    """Load the proxy that the run has trained."""
    manifest = PROXY.result(run)
    folders = {manifest.file(run, name).parent for name in FILES}
    if len(folders) > 1:  # Some of its files have lost a name, which the runner gives back.
        raise MissingFile(run.work(PROXY.name))
    return Proxy(folders.pop(), run.settings.language_model)
