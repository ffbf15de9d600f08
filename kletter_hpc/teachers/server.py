"""A teacher on one device. It runs as a script, in an environment that need not have kletter-hpc.

It reads a JSON list of [source, translation] per line, writes a list of scores, and ends with its input.
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path


def serve(module: str, model: str, encoder: str, number: str, batch_size: str) -> None:
    """Print the number of GPUs, load the model, print "ready", and then score each line of standard input."""
    for each in (signal.SIGTERM, signal.SIGUSR2, signal.SIGINT):
        signal.signal(each, signal.SIG_IGN)  # The parent task decides when to stop.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print to standard output, which must carry only the answers.
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    print(gpus, file=answers)
    load = runpy.run_path(module)["load"]
    score, size = load(Path(model), encoder, f"cuda:{int(number) % gpus}" if gpus else "cpu"), int(batch_size)
    print(json.dumps("ready"), file=answers)
    for pairs in map(json.loads, sys.stdin):
        order = sorted(range(len(pairs)), key=lambda i: -sum(map(len, pairs[i])))
        scores: dict[int, float] = {}
        with torch.inference_mode():
            for batch in (order[start : start + size] for start in range(0, len(order), size)):
                scores.update(zip(batch, score([pairs[i] for i in batch]), strict=True))
        print(json.dumps([scores[i] for i in range(len(pairs))]), file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
