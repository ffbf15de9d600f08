"""A teacher on one device. It runs as a script, in an environment that need not have kletter-hpc.

It reads a JSON list of [source, translation] per line, writes a list of scores, and ends with its input.
"""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Scorer = Callable[[list[list[str]]], list[float]]


def load_comet(checkpoint: Path, encoder: str, device: str) -> Scorer:
    import comet
    import yaml

    # The checkpoint names its encoder by a Hub name, which an offline node cannot look up.
    settings = yaml.safe_load((checkpoint.parents[1] / "hparams.yaml").read_text()) | {"pretrained_model": encoder}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "hparams.yaml").write_text(yaml.safe_dump(settings))
        link = Path(folder) / "checkpoints" / "model.ckpt"
        link.parent.mkdir()
        link.symlink_to(checkpoint)
        model = comet.load_from_checkpoint(str(link), reload_hparams=True, local_files_only=True)
    if model.requires_references():
        sys.exit("this COMET model needs reference translations; take a reference-free one such as COMETKiwi")
    model.to(device).eval()

    def score(pairs: list[list[str]]) -> list[float]:
        # Without Lightning's Trainer, which swallows SIGTERM and misreads SLURM's variables.
        batch = model.prepare_for_inference([{"src": source, "mt": target} for source, target in pairs])
        return model.predict_step(model.transfer_batch_to_device(batch, model.device, 0)).scores.tolist()

    return score


def load_similarity(folder: Path, _: str, device: str) -> Scorer:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).to(device).eval()

    def embed(texts: list[str]) -> Any:
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        total = (model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(-1)).sum(1)
        return total / total.norm(dim=1, keepdim=True)

    return lambda pairs: (embed([pair[0] for pair in pairs]) * embed([pair[1] for pair in pairs])).sum(1).tolist()


def serve(kind: str, model: str, encoder: str, number: str, batch_size: str) -> None:
    for each in (signal.SIGTERM, signal.SIGUSR2, signal.SIGINT):
        signal.signal(each, signal.SIG_IGN)  # the task decides when to stop
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    print(gpus, file=answers)
    load = load_comet if kind == "comet" else load_similarity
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
