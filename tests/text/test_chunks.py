import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc.common import hub
from kletter_hpc.text import split
from kletter_hpc.text.chunks import pack, tail
from kletter_hpc.text.tokens import Tokenizer
from kletter_hpc.text.words import cased_words, latin_words
from tests.doubles.text import english
from tests.support import SMOLLM

awkward = st.lists(
    st.sampled_from(
        ["word", "Ende.", " ", "  ", "\n", "\n\n", "\r\n", "\u2028", "\0", "\ufeff", "😀", "漢字。", "x" * 70]
    )
    | st.text(max_size=12),
    max_size=150,
).map("".join)


def texts_of(text, limit, tokenizer):
    return [text[start:end] for start, end, _ in pack(text, (0, len(text)), limit, tokenizer)]


@given(text=awkward, limit=st.integers(8, 80))
def test_chunks_fit_and_only_blanks_lie_between(tokenizer, text, limit):
    chunks = pack(text, (0, len(text)), limit, tokenizer)
    edges = [0, *(edge for chunk in chunks for edge in chunk[:2]), len(text)]
    assert edges == sorted(edges)
    pieces = [text[start:end] for start, end in pairwise(edges)]
    assert not "".join(pieces[::2]).strip()
    for piece, chunk in zip(pieces[1::2], chunks, strict=True):
        assert piece == piece.strip() != ""
        assert tokenizer.count(piece) == chunk.tokens <= limit


def test_paragraphs_are_cut_before_lines_and_lines_before_sentences(tokenizer):
    line = "The cat sat on the mat. It was warm there."
    paragraph = f"{line}\n{line}"
    text = f"{paragraph}\n\n{paragraph}"
    assert texts_of(text, tokenizer.count(paragraph) + 18, tokenizer) == [paragraph] * 2
    assert texts_of(text, tokenizer.count(line) + 9, tokenizer)[0] == line
    assert texts_of(line, 9, tokenizer) == ["The cat sat on the mat.", "It was warm there."]


def test_packing_is_greedy(tokenizer):
    text = "\n\n".join(english(20, seed) for seed in range(300))
    sizes = [chunk.tokens for chunk in pack(text, (0, len(text)), 500, tokenizer)]
    assert min(sizes[:-1]) > 460


@pytest.mark.parametrize("unit", ["lorem ", "x", ".", "One. "])
def test_a_huge_line_is_cut_into_full_chunks(tokenizer, unit):
    text = (unit * (300_000 // len(unit))).strip()
    chunks = pack(text, (0, len(text)), 1000, tokenizer)
    assert "".join(text[start:end] for start, end, _ in chunks).replace(" ", "") == text.replace(" ", "")
    assert all(600 < chunk.tokens <= 1000 for chunk in chunks[:-1])


def test_sentences_are_found_across_windows():
    text = "The first one is here. " * 10_000
    assert {text[a:b] for a, b in split.sentences(text, (0, len(text)))} == {"The first one is here."}


@given(text=awkward, limit=st.integers(0, 40))
def test_a_tail_ends_its_text(tokenizer, text, limit):
    end = tail(text, limit, tokenizer)
    assert text.endswith(end)
    assert tokenizer.count(end) <= limit + 2  # a word can take a token more without its leading space


def test_a_long_text_is_counted_exactly(tokenizer):
    text = english(250_000)
    assert tokenizer.count_each(["", text, "a"]) == [0, len(tokenizer.encode(text)), 1]


@given(st.text(st.sampled_from(list("ab J.!?\"'()é😀。\u2028\u00a0\u3000\t\0")), max_size=60))
def test_without_blingfire_only_blanks_lie_between_sentences(text):
    with patch.object(split, "splitter", lambda: "sentencex"):
        spans = split.sentences(text, (0, len(text)))
    assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())


def test_a_node_whose_blingfire_does_not_load_splits_sentences_and_says_with_what(project, endpoint):
    (project.folder / "blingfire.py").write_text("raise OSError('cannot open shared object file')")
    sentences = [f"Dr. Smith walks to school number {i} with the children." for i in range(12)]
    project.set(translate={"chunk_tokens": 20}).write([{"text": " ".join(sentences)}])
    project.env["PYTHONPATH"] = str(project.folder)
    assert project.cli("run").returncode == 0
    assert [call.text for call in endpoint.document_calls] == sentences
    assert "found by sentencex" in (project.out / "report" / "index.html").read_text()


def test_added_tokens_that_are_ordinary_text_keep_their_ids(tmp_path, tokenizer_folder):
    spec = json.loads((tokenizer_folder / "tokenizer.json").read_text())
    size, plain = len(spec["model"]["vocab"]), spec["added_tokens"][0] | {"special": False}
    spec["added_tokens"] += [plain | {"id": size + i, "content": text} for i, text in enumerate(["<think>", "\t \t"])]
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    ids = Tokenizer(tmp_path).encode("a\t \tb<think><|im_end|>")
    assert size + 1 in ids and size not in ids and min(ids) > 16


PIECES = [*"ab1 \n\t.'é\u0301\u00a0\u2028\x1c\x85😀İß“", " the", "  ", "'s", "12345", "<|im_end|>", "Ω", "\ud7ff"]


@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
@given(texts=st.lists(st.lists(st.sampled_from(PIECES)).map("".join)))
def test_counting_by_words_is_exact(name, texts):
    own = _tokenizer(name)
    assert own.count_each(texts) == [len(own.encode(text)) for text in texts]


@cache
def _tokenizer(name):
    return Tokenizer(hub.resolve(name, Path.cwd()).path)


@given(st.lists(st.sampled_from([*PIECES, "_", "²", "µ", "ÿ", "Ä", "×", "ª"])).map("".join))
def test_the_quick_way_to_words_finds_what_the_pattern_does(text):
    assert cased_words(text) == re.findall(r"\w+", text)
    assert latin_words(text, lower=True) in (None, re.findall(r"\w+", text.lower()))
