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
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kletter_hpc.common.hub import Model
    from kletter_hpc.teachers.server import Batch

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
            "that it covers your corpus. quality.teacher = 'metricx' is ungated, and Apache-2.0", name,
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


def load(checkpoint: Path, encoder: str, device: str, dtype: Any) -> Callable[[Batch], Any]:
    import torch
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
    # COMET's own command runs in float16 on a GPU, which is as fast as bfloat16 and more exact.
    dtype = torch.float16 if device != "cpu" and dtype != torch.float32 else dtype
    model.to(device).eval()
    reads_both_at_once = type(model).__name__ == "UnifiedMetric" and "src" in model.hparams.input_segments
    if reads_both_at_once and model.layerwise_attention and not model.encoder.uses_token_type_ids:
        return _from_tokens(model, dtype)

    def score(batch: Batch) -> Any:
        # This bypasses Lightning's Trainer, which swallows SIGTERM and misreads SLURM's variables.
        inputs = model.prepare_for_inference([{"src": source, "mt": target} for source, target in batch])
        with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
            return model.predict_step(model.transfer_batch_to_device(inputs, model.device, 0)).scores

    return score


def _from_tokens(model: Any, dtype: Any) -> Callable[[Batch], Any]:
    """Return a faster scorer for models such as COMETKiwi, whose score follows from a mix of layers at the first token.

    Only the encoder runs in reduced precision, and only that token's states are mixed.
    """
    import torch

    encoder, tokenizer, mix = model.encoder.model, model.encoder.tokenizer, model.layerwise_attention
    # bfloat16 is too coarse for the states that pass from layer to layer, so it is used only inside each layer.
    is_mixed = dtype == torch.bfloat16
    for part in (part for part in encoder.modules() if isinstance(part, torch.nn.Linear)) if is_mixed else [encoder]:
        part.to(dtype)
    normalizes, mix.layer_norm = mix.layer_norm, False

    def score(batch: Batch) -> Any:
        rows = [tokenizer.build_inputs_with_special_tokens(target, source) for source, target in batch.tokens]
        ids, mask = batch.padded(rows, tokenizer.pad_token_id)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=is_mixed):
            layers = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        firsts = [_normalized_first(layer, mask) if normalizes else layer[:, 0].float() for layer in layers]
        return model.estimator(mix(firsts)).view(-1)

    return score


def _normalized_first(layer: Any, mask: Any) -> Any:
    """Return the first token's states, normalized as COMET does: by the mean and variance over the whole text."""
    import torch

    count = mask.sum(1, keepdim=True) * layer.shape[2]
    mean = (layer.sum(2, dtype=torch.float32) * mask).sum(1, keepdim=True) / count
    squares = (torch.linalg.vector_norm(layer, dim=2, dtype=torch.float32).square() * mask).sum(1, keepdim=True)
    return (layer[:, 0].float() - mean) / (squares / count - mean.square() + 1e-12).sqrt()
