import json
import textwrap

import pytest
import sacrebleu

from kletter_hpc import KletterError
from tests.doubles.text import english, german
from tests.support import read_zst, require_extra, shared


@pytest.fixture
def t5(project):
    require_extra("ctranslate2", "cpu")
    engine = {"kind": "ctranslate2", "model": "google-t5/t5-small", "url": None, "tokenizer": None, "concurrency": None}
    return project.set(engine=engine)


def test_t5_translates_the_news_and_keeps_its_lines(t5):
    docs = [doc for doc in read_zst(shared("parallel_docs.jsonl.zst")) if doc["source"] == "ntrex"][::4]
    t5.write([{"text": doc["en"]} for doc in docs])
    t5.run()
    lines = [text.split("\n") for text in t5.texts()]
    assert list(map(len, lines)) == [len(doc["en"].split("\n")) for doc in docs]
    assert sacrebleu.corpus_chrf(t5.texts(), [[doc["de"] for doc in docs]]).score >= 58


def test_every_sentence_is_translated_and_what_has_no_words_is_kept(t5):
    t5.write([{"text": "The house is small. The garden is large.\n\n***\n  12:30\nThank you."}])
    t5.run()
    [text] = t5.texts()
    assert "Haus" in text and "Garten" in text and "\n\n***\n  12:30\n" in text


def test_sentences_that_are_wrapped_over_lines_are_translated_whole(t5):
    text = (
        "The old teacher, who had lived in the small town for many years, opened the window every morning and "
        "listened to the children in the garden. Nobody in the town knew why he never went down to speak with them."
    )
    t5.write([{"text": text}, {"text": textwrap.fill(text, 60)}])
    t5.run()
    flowing, wrapped = t5.texts()
    assert wrapped.replace("\n", " ") == flowing and wrapped.count("\n") == 3


def test_what_the_vocabulary_cannot_spell_is_carried_over(t5):
    kept = ["Wałęsa", "≤ 5 μm", "10²", "東京", "🙂"]
    sentences = [
        "The president Wałęsa lives in a small house.",
        "All particles of ≤ 5 μm pass through the filter.",
        "The garden has about 10² flowers.",
        "The name of the city is written 東京 in Japan.",
        "We are very happy 🙂 about the new house.",
    ]
    t5.write([{"text": sentence} for sentence in sentences])
    t5.run()
    for sentence, text, part in zip(sentences, t5.texts(), kept, strict=True):
        assert part in text and "⁇" not in text and text != sentence


def test_a_language_that_t5_lacks_is_refused(t5):
    t5.set(translate={"target": "pl"}).write([{"text": "Good morning."}])
    with pytest.raises(KletterError, match="no task 'translation_en_to_pl'"):
        t5.run()


def test_a_marian_model_is_converted_once_and_gives_what_transformers_gives(t5, tmp_path, monkeypatch):
    import sentencepiece
    import torch
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder, vocabulary = tmp_path / "marian", {"</s>": 0, "<unk>": 1}
    folder.mkdir()
    for side, text in (("source", english(3000)), ("target", german(english(3000)))):
        with (folder / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(text.split("\n")), model_writer=file, vocab_size=100, minloglevel=2
            )
        model = sentencepiece.SentencePieceProcessor(model_file=str(folder / f"{side}.spm"))
        for piece in map(model.id_to_piece, range(3, 100)):
            vocabulary.setdefault(piece, len(vocabulary))
    pad = vocabulary.setdefault("<pad>", len(vocabulary))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = MarianTokenizer(*(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")))
    tokenizer.save_pretrained(folder)
    sizes = {
        f"{side}_{k}": v
        for side in ("encoder", "decoder")
        for k, v in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
    }
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    torch.manual_seed(0)
    network = MarianMTModel(
        MarianConfig(vocab_size=pad + 1, d_model=64, dropout=0, scale_embedding=True, **sizes, **ids)
    )
    # It learns two sentences by heart, which shows that both vocabularies and the end mark are wired rightly.
    sources = ["The children follow the river.", "The people build a small house."]
    targets = ["die Kinder folgen dem Fluss.", "Menschen bauen eine Schule."]
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == pad] = -100
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(150):
        optimizer.zero_grad()
        network(**batch).loss.backward()
        network.model.shared.weight.grad[pad] = 0
        optimizer.step()
    network.save_pretrained(folder)
    t5.set(engine={"model": str(folder)}, translate={"probes": sources}).write([{"text": "\n".join(sources)}])
    t5.run()
    assert t5.texts() == ["\n".join(targets)]
    [converted] = tmp_path.glob("cache/**/model.bin")
    made = converted.stat().st_mtime_ns
    t5.set(run={"dir": "again"}).run()
    assert converted.stat().st_mtime_ns == made
