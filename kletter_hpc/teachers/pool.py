"""The teacher: finding its files, and scoring whole documents with a copy of it on each GPU."""

import json
import logging
import math
import os
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.config import Config
from kletter_hpc.config.quality import QualityConfig
from kletter_hpc.stages.run import Frozen
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.text.align import Aligner, Window, weighted_score
from kletter_hpc.text.languages import language
from kletter_hpc.text.tokens import load_tokenizer

log = logging.getLogger(__name__)

# COMET cuts source plus translation at 512 tokens, marks included. The embedding model was trained on 128 a side.
_FITS = {"comet": lambda source, target: source + target <= 500, "similarity": lambda *sides: max(sides) <= 126}
_NEEDS = {"comet": ("comet", "comet"), "similarity": ("transformers", "cpu")}

Pairs = list[tuple[str, str]]
"""A document, as the source and the translation of each of its chunks."""


def resolve_teacher(config: Config, quality: QualityConfig, pinned: dict[str, hub.Model]) -> dict[str, hub.Model]:
    import yaml

    name, before = quality.model_name, pinned.get("quality.model")
    if quality.teacher == "similarity":
        model = hub.resolve(name, config.folder, weights=True, pinned=before)
        return {"quality.model": model, "quality.encoder": model}
    if "kiwi" in name.lower() or "xcomet" in name.lower():
        log.warning(
            "%s is gated and for non-commercial use only (CC BY-NC-SA 4.0): accept its licence on the Hub, and check "
            "that it covers your corpus. quality.teacher = 'similarity' is ungated, and weaker", name,
        )  # fmt: skip
    model = hub.resolve_checkpoint(name, config.folder, before)
    settings = model.path.parents[1] / "hparams.yaml"
    if not settings.exists():
        raise KletterError(f"COMET needs {settings} beside the checkpoint's folder")
    encoder = yaml.safe_load(settings.read_text())["pretrained_model"]
    return {
        "quality.model": model,
        "quality.encoder": hub.resolve(encoder, settings.parent, pinned=pinned.get("quality.encoder")),
    }


def check_teacher(run: RunFolder, thorough: bool) -> list[str]:
    frozen, quality = run.frozen, run.config.quality
    assert quality
    module, extra = _NEEDS[quality.teacher]
    python = _python(frozen.config, quality)
    code = f"import importlib.util as u, sys; sys.exit(not (u.find_spec('{module}') and u.find_spec('torch')))"
    if not os.access(python, os.X_OK) or subprocess.run([python, "-P", "-c", code]).returncode:
        raise KletterError(
            f"the teacher needs the extra '{extra}', which {python} lacks. `slurm/build-envs.sh envs {extra}` builds "
            f"an environment with it; then set quality.python = 'envs/{extra}/bin/python'"
        )
    if thorough:
        _Process(frozen, quality, 0).wait_until_ready().close()
    return []


def _python(config: Config, quality: QualityConfig) -> str:
    return str(config.path(quality.python)) if quality.python else sys.executable


class _Process:
    def __init__(self, frozen: Frozen, quality: QualityConfig, number: int) -> None:
        script = Path(__file__).with_name("server.py")
        files = (frozen.models[f"quality.{key}"].path for key in ("model", "encoder"))
        command = [_python(frozen.config, quality), "-P", script, quality.teacher, *files, number, quality.batch_size]
        env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONWARNINGS": "ignore"}
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.gpus: int = self._read()

    def wait_until_ready(self) -> "_Process":
        self._read()
        return self

    def score(self, windows: list[Window]) -> list[float]:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(windows).encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            pass  # the read says so
        scores = self._read()
        if not all(map(math.isfinite, scores)):
            raise KletterError("the teacher gave a score of NaN; check its checkpoint and the GPU")
        return scores

    def _read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise KletterError(f"the teacher ended with status {self._process.wait()}; its own error is further up")
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Teacher:
    """`score` may be called from as many threads as there are `copies`."""

    def __init__(self, frozen: Frozen) -> None:
        quality, translate = frozen.config.quality, frozen.config.translate
        assert quality
        source, target = (
            language(translate.source, translate.source_name),
            language(translate.target, translate.target_name),
        )
        self._ratio = target.length / source.length if target.length and source.length else None
        self._counter, self._fits = load_tokenizer(frozen.models["quality.encoder"].path), _FITS[quality.teacher]
        self._processes = [_Process(frozen, quality, 0)]
        self.gpus = self._processes[0].gpus
        self.copies = quality.processes or max(self.gpus, 1)
        log.info(
            "starting %d × %s on %s", self.copies, quality.model_name, f"{self.gpus} GPUs" if self.gpus else "the CPU"
        )
        self._processes += [_Process(frozen, quality, number) for number in range(1, self.copies)]
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process.wait_until_ready())

    def score(self, documents: list[Pairs]) -> list[float]:
        pairs = [pair for document in documents for pair in document]
        ratio = self._ratio or (1 + sum(len(b) for _, b in pairs)) / (1 + sum(len(a) for a, _ in pairs))
        aligner = Aligner(self._counter, self._fits, ratio)
        windows = [[window for pair in document for window in aligner.windows(*pair)] for document in documents]
        process = self._idle.get()
        try:
            scores = iter(process.score([window for own in windows for window in own if all(window)]))
        finally:
            self._idle.put(process)
        return [weighted_score(own, scores) for own in windows]

    def close(self) -> None:
        for process in self._processes:
            process.close()
