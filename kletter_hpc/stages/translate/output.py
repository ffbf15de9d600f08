"""Writing a shard's records with what later stages need of them, and committing it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity, sample
from kletter_hpc.stages.translate.limits import exceeds_limit
from kletter_hpc.stages.translate.records import (
    CANDIDATES,
    REJECTED,
    SIGNALS,
    TRANSLATED,
    Rejected,
    Sampled,
    Signals,
    Translated,
    encode,
)
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.stages.translate.statistics import Statistics
from kletter_hpc.stages.translate.terms import glossary_of
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal


class ShardWriter(ExitStack):
    """A writer of a shard's translations, rejects, signals, pilot candidates and statistics."""

    def __init__(self, run: RunFolder, attempt: Attempt, index: Index, kept: dict[str, Path] | None = None) -> None:
        """Open the shard's files. Those that are `kept` exist already, and are linked instead of written."""
        super().__init__()
        self.statistics = Statistics(glossary_of(run.settings))
        self._run, self._attempt, self._shard = run, attempt, index.shards[attempt.task]
        self._models = Counter[str]()
        self._recipe_name, self._first_model = identity.recipe_namer(run), identity.recipes(run.corpus)[0].model
        self._rates = sample.candidate_rates(index.strata, self._shard.rows)
        attempt.folder.mkdir(parents=True, exist_ok=True)
        self._files = {}
        for name in (TRANSLATED, REJECTED, SIGNALS, CANDIDATES):
            if kept and name in kept:
                files.link(kept[name], attempt.folder / name)
            else:
                self._files[name] = self.enter_context(
                    create_zstd(attempt.folder / name, 1 if name == CANDIDATES else 3)
                )

    def add(self, row: Row, record: Translated | Rejected, signals: list[int]) -> None:
        """Add the record of the next row in source order."""
        model = record.model if isinstance(record, Translated) else self._first_model
        record.recipe = self._recipe_name(record.recipe, model)
        self.statistics.add(row, record)
        if file := self._files.get(REJECTED if isinstance(record, Rejected) else TRANSLATED):
            file.write(encode(record))
        if isinstance(record, Rejected):
            return
        self._models[record.model] += 1
        self._files[SIGNALS].write(encode(Signals(row.cluster, signals, hash64(row.text.strip()))))
        draw, rate = sample.draw(row.file, row.row), self._rates[row.cluster, record.bucket]
        if draw < rate and not record.passed_through:
            origin_and_stratum = row.file, row.row, row.cluster, record.bucket
            texts = row.text, record.text, record.chunks
            self._files[CANDIDATES].write(
                encode(Sampled(draw, rate, *origin_and_stratum, *texts, signals, recipe=record.recipe))
            )

    def commit(self, splitters: Iterable[str], default_model: str = "") -> None:
        """Close the files and commit the shard. If the run now has too many rejects, mark the stage as halted."""
        self.close()
        run, attempt, statistics = self._run, self._attempt, self.statistics
        counted, stage = statistics.record(), shard_stage(run)
        (attempt.folder / "statistics.json").write_bytes(counted.encode())
        stored = [
            seal(
                run, attempt.folder / name, published_name(name, attempt.task) if attempt.stage == stage.name else None
            )
            for name, has_rows in ((TRANSLATED, self._models), (REJECTED, counted.events["rejected"]))
            if has_rows
        ]
        stored += [seal(run, attempt.folder / name) for name in (SIGNALS, CANDIDATES, "statistics.json")]
        manifest = identity.CommittedShard(
            attempt=attempt.id,
            files=stored,
            translated=self._models.total(),
            tokens=sum(each.tokens for each in counted.strata),
            rejected=statistics.totals("rejected"),
            rejected_source_tokens=statistics.rejected_source_tokens,
            retries=statistics.totals("retries"),
            wasted_tokens=statistics.wasted_tokens,
            warnings=statistics.totals("warnings"),
            models=self._models,
            recipes=statistics.recipes,
            default_model=default_model,
            splitters=sorted(set(splitters)),
            identity=identity.fix(run),
        )
        commit(attempt, manifest)
        # The limit is checked here because nothing else checks it before the job array ends. Only a shard with too many
        # rejects of its own pays for reading the other manifests.
        if attempt.stage == stage.name and exceeds_limit(run, {attempt.task: manifest}, [self._shard]):
            stage.load_manifests(run, run.committed(stage.name))
            if problem := stage.problem(run, False):
                files.replace(run.stage_file(stage.name, "halted"), problem.encode())


def published_name(name: str, shard: str) -> str:
    """Return the final path of a shard's translations or rejects, relative to the run's folder."""
    return f"{name.removesuffix('.zst')}/{shard}.jsonl.zst"
