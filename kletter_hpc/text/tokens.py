"""Counting and encoding text with a model's tokenizer."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import orjson

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.parallel import batched

# A tokenizer needs some hundred bytes of memory per character, so longer texts are counted in slices.
_SLICE = 1 << 19
_JOINT = re.compile(r" (?<=\S )(?=\S)")
_REMEMBERED_WORDS = 300_000


def _slices(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text) and (space := text.rfind(" ", end - 1000, end)) > 0:
            end = space
        yield text[start:end]
        start = end


class Counter:
    """Counts tokens. Control strings such as <|im_end|> count as the plain text that they are."""

    control_strings: Sequence[str] = ()
    """The texts of the model's control tokens."""

    def count(self, text: str) -> int:
        return self.count_each([text])[0]

    def count_each(self, texts: Sequence[str]) -> list[int]:
        counts = [0] * len(texts)
        for index, piece in self._pieces(texts):
            counts[index] += len(piece)
        return counts

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        encoded: list[list[int]] = [[] for _ in texts]
        for index, piece in self._pieces(texts):
            encoded[index] += piece if isinstance(piece, list) else piece.ids
        return encoded

    def _pieces(self, texts: Sequence[str]) -> Iterator[tuple[int, Any]]:
        """Yield the encoding of each slice of the texts, with the index of the text that it belongs to."""
        slices = ((index, piece) for index, text in enumerate(texts) for piece in _slices(text))
        for batch in batched(slices, lambda each: len(each[1]), 2 * _SLICE):
            yield from zip((index for index, _ in batch), self._encode_each([piece for _, piece in batch]), strict=True)

    def _encode_each(self, texts: list[str]) -> Sequence[Any]:
        raise NotImplementedError


class Tokenizer(Counter):
    """A tokenizer that is loaded from a tokenizer.json."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "tokenizer.json"
        spec = orjson.loads(self._file.read_bytes())
        added = spec.get("added_tokens", [])
        # Splitting special tokens is not enough: <think> is an added token that is not special.
        self.control_strings = [t["content"] for t in added if t["special"] or t["content"][:1] in "<["]
        self._plain = _build(spec | {"added_tokens": _ordinary(added, set(self.control_strings), spec["model"])})
        self._encode_batch = getattr(self._plain, "encode_batch_fast", self._plain.encode_batch)
        # transformers needs an older tokenizers, with which caching each word's count is ten times faster.
        self._words: dict[str, int] | None = {} if _is_slow() and _keeps_words_apart(spec, self._plain) else None

    def count_each(self, texts: Sequence[str]) -> list[int]:
        if (known := self._words) is None:
            return super().count_each(texts)
        counts = []
        for batch in batched(texts, len, _SLICE):
            if len(batch[-1]) > _SLICE:
                counts += super().count_each(batch)
                continue
            split = [_JOINT.split(text) for text in batch]
            new = list({word for _, *words in split for word in words if word not in known})
            found = super().count_each([" " + word for word in new] + [words[0] for words in split])
            fresh = dict(zip(new, found, strict=False))
            for first, (_, *words) in zip(found[len(new) :], split, strict=True):
                counts.append(first + sum(map(fresh.get, words, map(known.get, words), strict=True)))  # type: ignore[arg-type]
            if len(known) < _REMEMBERED_WORDS:
                known.update((word, count) for word, count in fresh.items() if len(word) < 40)
        return counts

    @cached_property
    def _full(self) -> Any:
        return _build(orjson.loads(self._file.read_bytes()))

    @cached_property
    def control_ids(self) -> frozenset[int]:
        return frozenset(map(self._full.token_to_id, self.control_strings))

    @cached_property
    def size(self) -> int:
        return self._full.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        """Return the token ids of a text. Control strings in it are encoded as plain text, never as control tokens."""
        return self._encode_each([text])[0].ids

    def end_of_text(self, token: str | None) -> int:
        """Return the id of `token`, or by default of the token that ends a document rather than a chat turn."""
        names = [token] if token else ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"]
        for id in map(self._full.token_to_id, names):
            if id is not None:
                return id
        raise KletterError(
            f"select.end_token: the tokenizer has none of {', '.join(names)}; name its end-of-text token"
        )

    def encode_template(self, text: str) -> list[int]:
        """Return the token ids of a piece of a chat template, whose control strings do become control tokens."""
        return self._full.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int], *, keep_control: bool) -> str:
        return self._full.decode(ids, skip_special_tokens=not keep_control)

    def _encode_each(self, texts: list[str]) -> Sequence[Any]:
        return self._encode_batch(texts, add_special_tokens=False)


class SentencePiece(Counter):
    """A counter for models that come with a SentencePiece file and no tokenizer.json, such as Marian."""

    def __init__(self, file: Path) -> None:
        import sentencepiece

        self.model = sentencepiece.SentencePieceProcessor(model_file=str(file))
        ids = range(self.model.get_piece_size())
        self.control_strings = [self.model.id_to_piece(id) for id in ids if self.model.is_control(id)]

    def knows(self, character: str) -> bool:
        """Return whether the vocabulary can spell this character."""
        return self.model.unk_id() not in self.model.encode(character)

    def _encode_each(self, texts: list[str]) -> Sequence[Any]:
        return self.model.encode(texts, num_threads=1)


def source_spm(folder: Path) -> Path:
    """Return the path of the SentencePiece file for a model's source language."""
    return folder / "source.spm" if (folder / "source.spm").exists() else folder / "spiece.model"


@cache
def load_tokenizer(folder: Path) -> Tokenizer:
    if not (folder / "tokenizer.json").exists():
        raise KletterError(f"{folder} has no tokenizer.json; set engine.tokenizer to a model that has one")
    return Tokenizer(folder)


def load_counter(folder: Path) -> Counter:
    return load_tokenizer(folder) if (folder / "tokenizer.json").exists() else SentencePiece(source_spm(folder))


def _is_slow() -> bool:
    """Return whether the installed tokenizers library is older than 1.0, and therefore slower."""
    import tokenizers

    return not hasattr(tokenizers.Tokenizer, "compile")


def _keeps_words_apart(spec: dict[str, Any], tokenizer: Any) -> bool:
    """Return whether no token can span a word and the space after it, as holds for GPT-2, Llama 3 and Qwen."""
    steps = (spec["pre_tokenizer"] or {}).get("pretokenizers", [spec["pre_tokenizer"] or {}])
    kinds, normalizer = {step.get("type") for step in steps}, (spec["normalizer"] or {}).get("type")
    if not {"ByteLevel"} <= kinds <= {"ByteLevel", "Split", "Digits"} or normalizer not in (None, "NFC"):
        return False
    if any(not token["special"] and token["content"][:1] not in "<[" for token in spec.get("added_tokens", [])):
        return False
    sample = " ".join(f"{a} {b}" for a, b in product(["of", "The", "7", ".", "(", "'s", "é", "字"], repeat=2))
    starts = {start for _, (start, _) in tokenizer.pre_tokenizer.pre_tokenize_str(sample)}
    return all(joint.start() in starts for joint in _JOINT.finditer(sample))


def _ordinary(added: list[dict[str, Any]], control: set[str], model: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the added tokens for a tokenizer that knows only ordinary ones, such as GPT-NeoX's runs of spaces.

    Ids follow from the order of the list, so a control token that must keep its place gets a text that no input has.
    """
    if all(token["content"] in control for token in added):
        return []
    kept = (token for token in added if token["content"] not in control or token["id"] >= len(model["vocab"]))
    return [t | {"content": f"\0\ue000{t['id']}\ue000\0"} if t["content"] in control else t for t in kept]


def _build(spec: dict[str, Any]) -> Any:
    import tokenizers

    bare = spec | {"truncation": None, "padding": None, "post_processor": None}
    tokenizer = tokenizers.Tokenizer.from_str(orjson.dumps(bare).decode())
    # tokenizers 1.x has compile(), but 0.23, which is installed beside vLLM, does not.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
