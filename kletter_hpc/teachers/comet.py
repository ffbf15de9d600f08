"""A reference-free COMET model as the teacher.

`load` runs in the teacher's own environment, so the top of this module imports only the standard library.
"""

from __future__ import annotations

import functools
import importlib
import logging
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kletter_hpc.common.hub import Model

DEFAULT_MODEL = "Unbabel/wmt22-cometkiwi-da"
EXTRA = ("comet", "comet")
SCORE_NAME = "COMET"
CAVEAT = None
LICENCE = "COMETKiwi is CC BY-NC-SA 4.0"


def fits(source_tokens: int, target_tokens: int) -> bool:
    return source_tokens + target_tokens <= 500  # COMET cuts the pair at 512 tokens, its own marks included.


def resolve(name: str, base: Path, pinned: Model | None, pinned_encoder: Model | None) -> tuple[Model, Model]:
    import yaml

    from kletter_hpc.common import hub
    from kletter_hpc.common.errors import KletterError

    if "kiwi" in name.lower() or "xcomet" in name.lower():
        logging.getLogger(__name__).warning(
            "%s is gated and for non-commercial use only (CC BY-NC-SA 4.0): accept its licence on the Hub, and check "
            "that it covers your corpus. quality.teacher = 'similarity' is ungated, and weaker", name,
        )  # fmt: skip
    model = hub.resolve_checkpoint(name, base, pinned)
    settings = model.path.parents[1] / "hparams.yaml"
    if not settings.exists():
        raise KletterError(f"COMET needs {settings} beside the checkpoint's folder")
    encoder = yaml.safe_load(settings.read_text())["pretrained_model"]
    return model, hub.resolve(encoder, settings.parent, pinned=pinned_encoder)


def import_comet() -> ModuleType:
    # COMET imports this private class of functools, which Python 3.14 has replaced by a plain tuple.
    vars(functools).setdefault("_HashedSeq", tuple)
    return importlib.import_module("comet")


def load(checkpoint: Path, encoder: str, device: str) -> Callable[[list[list[str]]], list[float]]:
    import yaml

    comet = import_comet()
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
        # This bypasses Lightning's Trainer, which swallows SIGTERM and misreads SLURM's variables.
        batch = model.prepare_for_inference([{"src": source, "mt": target} for source, target in pairs])
        return model.predict_step(model.transfer_batch_to_device(batch, model.device, 0)).scores.tolist()

    return score
