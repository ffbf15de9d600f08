"""MetricX-24 as the teacher, in its reference-free mode.

The model predicts a total of errors from 0 to 25. Its score here is 1 minus that total over 25, so that 1 is best and
0, which missing text gets too, is worst.

`load` runs in the teacher's own environment, so the top of this module imports only the standard library.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kletter_hpc.common.hub import Model
    from kletter_hpc.teachers.server import Batch

DEFAULT_MODEL = "google/metricx-24-hybrid-large-v2p6-bfloat16"
EXTRA = ("transformers", "cpu")
SCORE_NAME = "MetricX"
CAVEAT = "MetricX predicts errors from 0 to 25. The scores here are 1 minus that over 25, so higher is better."
LICENCE = "MetricX-24 is Apache-2.0"

_TOKENIZER = "google/mt5-xl"
_SCORE_TOKEN, _MOST_ERRORS = 250_089, 25
_PADDING = _DECODER_START = 0


def fits(source_tokens: int, target_tokens: int) -> bool:
    # It reads 1,536 tokens, but learnt from sentences and paragraphs, and its errors add up to no more than 25.
    return source_tokens + target_tokens <= 500


def resolve(name: str, base: Path, pinned: Model | None, pinned_tokenizer: Model | None) -> tuple[Model, Model]:
    from kletter_hpc.common import hub

    model = hub.resolve(name, base, weights=True, pinned=pinned)
    if any((model.path / file).exists() for file in ("tokenizer.json", "spiece.model")):
        return model, model
    return model, hub.resolve(_TOKENIZER, base, pinned=pinned_tokenizer)


def load(folder: Path, tokenizer: str, device: str, dtype: Any) -> Callable[[Batch], Any]:
    import torch
    from transformers import MT5ForConditionalGeneration

    model = MT5ForConditionalGeneration.from_pretrained(folder, dtype=dtype)
    if torch.equal(model.lm_head.weight, model.shared.weight):
        sys.exit(f"{folder} has no output layer apart from its embeddings, so it is not a MetricX-24 model")
    # Only one of the output layer's 250,000 rows is needed.
    head = model.lm_head.weight[_SCORE_TOKEN].detach().to(device, torch.float32)
    encoder, decoder = model.encoder.to(device).eval(), model.decoder.to(device).eval()
    before_source, before_target = (_encode(Path(tokenizer), label) for label in ("source:", "candidate:"))

    def score(batch: Batch) -> Any:
        rows = [[*before_source, *source, *before_target, *target] for source, target in batch.tokens]
        ids, mask = batch.padded(rows, _PADDING)
        states = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        start = torch.full_like(ids[:, :1], _DECODER_START)
        output = decoder(input_ids=start, encoder_hidden_states=states, encoder_attention_mask=mask, use_cache=False)
        errors = output.last_hidden_state[:, 0].float() @ head
        return 1 - errors.clamp(0, _MOST_ERRORS) / _MOST_ERRORS

    return score


def _encode(tokenizer: Path, text: str) -> list[int]:
    if (tokenizer / "tokenizer.json").exists():
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(tokenizer / "tokenizer.json")).encode(text, add_special_tokens=False).ids
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(tokenizer / "spiece.model")).encode(text)
