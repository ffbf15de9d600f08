"""A teacher on one device. It runs as a script, in an environment that need not have kletter-hpc.

It reads a JSON list of windows per line, writes a list of scores, and ends with its input. A window is a source, its
translation, and the token ids of both.
"""

from __future__ import annotations

import json
import os
import runpy
import signal
import sys
import threading
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from queue import Queue
from typing import Any

_GPU_BATCH_TOKENS, _CPU_BATCH_TOKENS = 32_768, 2048
_LEAST_FILLING = 0.9


class Batch(list[tuple[str, str]]):
    """Pairs of a source and its translation, all of about the same length."""

    def __init__(self, windows: list[Any], device: str) -> None:
        super().__init__((source, target) for source, target, _, _ in windows)
        self.tokens: list[tuple[list[int], list[int]]] = [(source, target) for _, _, source, target in windows]
        """The token ids of both sides of each pair, without special tokens."""
        self._device = device

    def padded(self, rows: Sequence[list[int]], padding: int) -> tuple[Any, Any]:
        """Return rows of token ids as one tensor on the device, and its attention mask."""
        import numpy as np
        import torch

        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, padding)
        ids[mask] = np.concatenate(rows)
        return torch.from_numpy(ids).to(self._device), torch.from_numpy(mask).to(self._device)


def batches(lengths: list[int], most_tokens: int, most_windows: int) -> Iterator[list[int]]:
    """Yield the numbers of the windows in each batch, longest first, so that little of a batch is padding."""
    batch: list[int] = []
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        width = lengths[batch[0]] if batch else 0
        is_full = len(batch) == most_windows or (len(batch) + 1) * width > most_tokens
        # A very small batch would cost more than the padding that it saves.
        needs_padding = lengths[number] < _LEAST_FILLING * width and len(batch) * width > most_tokens / 8
        if batch and (is_full or needs_padding):
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


def fastest_type(device: str) -> Any:
    """Return bfloat16 if the device multiplies it much faster than float32. Many CPUs only emulate it."""
    import torch

    if device != "cpu":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32

    def seconds(dtype: Any) -> float:
        matrix = torch.ones(512, 512, dtype=dtype)
        return min(timeit.repeat(lambda: torch.nn.functional.linear(matrix, matrix), number=1, repeat=8))

    return torch.bfloat16 if 1.3 * seconds(torch.bfloat16) < seconds(torch.float32) else torch.float32


def score_windows(score: Callable[[Batch], Any], windows: list[Any], device: str, most_windows: int) -> list[float]:
    import torch

    lengths = [len(source) + len(target) + 4 for _, _, source, target in windows]
    groups = list(batches(lengths, _CPU_BATCH_TOKENS if device == "cpu" else _GPU_BATCH_TOKENS, most_windows))
    with torch.inference_mode():
        # The results are fetched only at the end, so that a GPU works on one batch while the next is made.
        results = [score(Batch([windows[number] for number in group], device)) for group in groups]
    scores: dict[int, float] = {}
    for group, result in zip(groups, results, strict=True):
        scores.update(zip(group, result if isinstance(result, list) else result.tolist(), strict=True))
    return [scores[number] for number in range(len(windows))]


def serve(module: str, model: str, encoder: str, precision: str, number: str, most_windows: str) -> None:
    """Print the number of GPUs, load the model, print "ready", and then score each line of standard input."""
    for each in (signal.SIGTERM, signal.SIGUSR2, signal.SIGINT):
        signal.signal(each, signal.SIG_IGN)  # The parent task decides when to stop.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print to standard output, which must carry only the answers.
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    print(gpus, file=answers)
    device = f"cuda:{int(number) % gpus}" if gpus else "cpu"
    if gpus:
        torch.cuda.set_device(device)
    dtype = torch.float32 if precision == "float32" else fastest_type(device)
    score = runpy.run_path(module)["load"](Path(model), encoder, device, dtype)
    print(json.dumps("ready"), file=answers)
    requests: Queue[list[Any] | None] = Queue()

    def read_ahead() -> None:
        try:
            with os.fdopen(os.dup(0), "rb") as lines:
                for line in lines:
                    requests.put(json.loads(line))
        finally:
            requests.put(None)

    threading.Thread(target=read_ahead, daemon=True).start()
    while (windows := requests.get()) is not None:
        print(json.dumps(score_windows(score, windows, device, int(most_windows))), file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
