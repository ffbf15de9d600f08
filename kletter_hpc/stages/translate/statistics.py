"""Counting what a shard's manifest tells later stages, so that they need not read the shard."""

import contextlib
from collections import Counter, defaultdict

from kletter_hpc.common.errors import KletterError
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.parts import Strata
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.histogram import length_bin, ratio_bin
from kletter_hpc.stages.translate.ledger import Entry
from kletter_hpc.stages.translate.records import RecipeCounts, Rejected, ShardManifest, ShardStatistics, Translated
from kletter_hpc.text.glossary import Glossary, count_followed


class Statistics:
    """The counts and histograms that are collected while a shard is written."""

    def __init__(self, glossary: Glossary | None) -> None:
        self._glossary, self._terms, self._followed_terms = glossary, 0, 0
        self.wasted_tokens = self.rejected_source_tokens = 0
        self.strata = Strata()
        self.recipes: dict[str, RecipeCounts] = defaultdict(RecipeCounts)
        self._events: dict[str, dict[str, Counter[str]]] = {
            kind: defaultdict(Counter) for kind in ("rejected", "retries", "warnings")
        }
        self._source_tokens: Counter[str] = Counter()
        self._source_lengths: Counter[int] = Counter()
        self._ratios: Counter[int] = Counter()
        self._lengths: dict[str, Counter[int]] = defaultdict(Counter)

    def add_retries(self, row: Row, entries: list[Entry]) -> None:
        for entry in entries:
            self.wasted_tokens += entry.wasted_tokens
            for fault in entry.failures:
                self._events["retries"][fault][row.cluster] += 1

    def inherit_retries(self, run: RunFolder, earlier: ShardManifest) -> None:
        """Count the retries of an earlier commit too. If its statistics are lost, they count for no cluster."""
        self.wasted_tokens += earlier.wasted_tokens
        retries = {fault: {"null": count} for fault, count in earlier.retries.items()}
        with contextlib.suppress(KletterError):
            retries = earlier.read_statistics(run).events["retries"]
        for fault, clusters in retries.items():
            self._events["retries"][fault].update(clusters)

    def add(self, row: Row, record: Translated | Rejected) -> None:
        self._source_tokens[row.cluster] += row.tokens
        counts = self.recipes[record.recipe]
        if isinstance(record, Rejected):
            counts.rejected += 1
            self._events["rejected"][record.reason][row.cluster] += 1
            self.rejected_source_tokens += row.tokens
            return
        counts.translated += 1
        if self._glossary and not record.passed_through:
            self._terms += len(terms := self._glossary.terms_in(row.text))
            self._followed_terms += count_followed(terms, record.text)
        for warning in record.warnings:
            self._events["warnings"][warning][row.cluster] += 1
        self.strata.add(row.cluster, record.bucket, record.token_count)
        self._source_lengths[length_bin(row.tokens)] += 1
        self._lengths[record.bucket][length_bin(record.token_count)] += 1
        self._ratios[ratio_bin(len(record.text), len(row.text))] += 1

    def totals(self, kind: str) -> dict[str, int]:
        """Return the counts of `rejected`, `retries` or `warnings` by reason, summed over the clusters."""
        return {name: clusters.total() for name, clusters in self._events[kind].items()}

    def record(self) -> ShardStatistics:
        return ShardStatistics(
            strata=self.strata.table(),
            source_tokens=self._source_tokens,
            events=self._events,
            source_lengths=self._source_lengths,
            lengths=self._lengths,
            ratios=self._ratios,
            terms=self._terms,
            followed_terms=self._followed_terms,
        )
