"""Holding rejects back until other documents show that the engine is sound. A short probe can miss a fault."""

from collections import Counter, deque

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.stages.translate.ledger import Entry, Ledger

_RECENT = 1000
_LATEST = 50
_ENGINE_SIDE = ("request_failed", "aborted")


class Rejects:
    def __init__(self, ledger: Ledger, max_share: float) -> None:
        self._ledger, self._limit = ledger, max(0.5, max_share)
        self._held: dict[int, Entry] = {}
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._latest: deque[bool] = deque(maxlen=_LATEST)

    def __contains__(self, position: int) -> bool:
        return position in self._held

    def hold(self, entry: Entry) -> None:
        if entry.position not in self._held:
            self._held[entry.position] = entry
            self._note(rejected=True)
            if (rejected := sum(self._recent)) > self._limit * _RECENT:
                raise self._too_many(f"{rejected} of the last {len(self._recent)}")

    def note_success(self) -> None:
        self._note(rejected=False)
        if self._held and sum(self._latest) <= self._limit * len(self._latest):
            self._release()

    def close_shard(self, documents: int) -> None:
        """Nothing more will come to vouch for the engine, so the probe's word is taken, but for a flood of errors."""
        errors = sum(entry.reason in _ENGINE_SIDE for entry in self._held.values())
        if errors > max(2, self._limit * documents):
            raise self._too_many(f"{errors} of {documents}")
        self._release()

    def _note(self, rejected: bool) -> None:
        self._recent.append(rejected)
        self._latest.append(rejected)
        if self._limit == 1:
            self._release()

    def _release(self) -> None:
        while self._held:
            self._ledger.add(self._held.popitem()[1])

    def _too_many(self, count: str) -> PermanentError:
        reason = Counter(entry.reason for entry in self._held.values()).most_common(1)[0][0]
        example = next(entry for entry in self._held.values() if entry.reason == reason)
        return PermanentError(
            f"{count} documents failed, mostly as {reason} ({example.detail or repr(example.text[:100])}), so the task "
            "stops and rejects none of the latest. Check the engine; if the corpus is to blame, set "
            "run.max_reject_share = 1"
        )
