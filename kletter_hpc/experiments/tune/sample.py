"""The sample stage, which draws documents from all over the corpus and shuffles them, so any prefix is a sample."""

import random

import orjson

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.parallel import spread
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.stages.prepare.parts import PrepareManifest, read_frame
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal

_PARTS = 500


def draw_sample(run: TrialFolder, attempt: Attempt) -> None:
    rng = random.Random(0)
    assert run.config.tune
    manifests = (PrepareManifest.read(PREPARE.manifest_path(run, task)) for task in PREPARE.planned(run))
    parts = [(manifest.file(run, "parts.zst"), part) for manifest in manifests for part in manifest.parts]
    rate = run.config.tune.tokens / max(sum(part.tokens for _, part in parts), 1)
    read = spread(parts, max(_PARTS, int(2 * rate * len(parts))))
    rows = []
    for path, part in read:
        attempt.check_stop()
        usable = (row for frame in part.frames.values() for row in read_frame(path, frame) if not row.reason)
        rows += [row for row in usable if rng.random() < rate * len(parts) / len(read)]
    if not rows:
        raise PermanentError("the sample is empty; raise tune.tokens")
    rng.shuffle(rows)

    attempt.folder.mkdir(parents=True)
    with create_zstd(path := attempt.folder / "sample.zst") as output:
        for position, row in enumerate(rows):
            row.position, row.metadata = position, "{}"
            output.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, path)]))
