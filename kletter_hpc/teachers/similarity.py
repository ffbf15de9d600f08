"""The cosine of multilingual sentence embeddings as the teacher.

`load` runs in the teacher's own environment, so the top of this module imports only the standard library.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kletter_hpc.common.hub import Model
    from kletter_hpc.teachers.server import Batch

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EXTRA = ("transformers", "cpu")
SCORE_NAME = "similarity"
CAVEAT = "The teacher is sentence similarity: it hardly sees grammar, and its scale is not COMETKiwi's."
LICENCE = None


def fits(source_tokens: int, target_tokens: int) -> bool:
    return max(source_tokens, target_tokens) <= 126  # The model was trained on 128 tokens a side.


def resolve(name: str, base: Path, pinned: Model | None, _encoder: Model | None) -> tuple[Model, Model]:
    from kletter_hpc.common import hub

    model = hub.resolve(name, base, weights=True, pinned=pinned)
    return model, model


def load(folder: Path, _encoder: str, device: str, dtype: Any) -> Callable[[Batch], Any]:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder, dtype=dtype)
    model.to(device).eval()
    marks = tokenizer.encode("")  # These are the special tokens that begin and end a text.

    def embed(batch: Batch, side: int) -> Any:
        ids, mask = batch.padded([marks[:1] + pair[side] + marks[1:] for pair in batch.tokens], tokenizer.pad_token_id)
        total = (model(input_ids=ids, attention_mask=mask).last_hidden_state.float() * mask.unsqueeze(-1)).sum(1)
        return total / total.norm(dim=1, keepdim=True)

    return lambda batch: (embed(batch, 0) * embed(batch, 1)).sum(1)
