"""Writes what ablate.toml needs into the current folder: two corpora, a tokenizer, an architecture and two tasks."""

import json
import random
from pathlib import Path

import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

NOUNS = {
    ("Der", "den"): "Lehrer Bäcker Hund Vogel Gärtner Fischer Maler Fuchs".split(),
    ("Die", "die"): "Ärztin Katze Nachbarin Ente Köchin Ziege Lehrerin Maus".split(),
    ("Das", "das"): "Kind Pferd Mädchen Schaf Huhn Reh Kaninchen Kalb".split(),
}
VERBS = "sieht sucht hört findet ruft besucht begrüßt zeichnet".split()
PLACES = ["im Garten", "am Fluss", "auf dem Markt", "hinter dem Haus", "in der Küche", "vor der Schule"]
END = "<|endoftext|>"
ARCHITECTURE = {"model_type": "qwen3", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
ARCHITECTURE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}

rng = random.Random(0)


def sentence():
    first, second = rng.choices(list(NOUNS), k=2)
    words = first[0], rng.choice(NOUNS[first]), rng.choice(VERBS), second[1], rng.choice(NOUNS[second])
    return f"{' '.join(words)} {rng.choice(PLACES)}."


def shuffled(text):
    return " ".join(rng.sample(words := text.split(), len(words)))


def question(spoil):
    """A sentence's beginning, with its end and a spoilt one to choose from."""
    words, right = sentence().split(), rng.randrange(2)
    ends = [spoil(words[3:])]
    ends.insert(right, " ".join(words[3:]))
    return {"start": " ".join(words[:3]), "ends": ends, "right": right}


def wrong_article(words):
    return " ".join([rng.choice([own for _, own in NOUNS if own != words[0]]), *words[1:]])


def wrong_order(words):
    return " ".join([words[0], *words[2:-1], words[1], words[-1]])


def write(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_model(texts, vocabulary=400):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": [END], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=vocabulary, **options))
    write("model/config.json", [ARCHITECTURE | {"vocab_size": vocabulary}])
    write("model/tokenizer_config.json", [{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}])
    tokenizer.save("model/tokenizer.json")


def write_tasks():
    for name, spoil in (("article", wrong_article), ("order", wrong_order)):
        write(f"tasks/{name}.jsonl", [question(spoil) for _ in range(100)])
        task = {"task": f"demo_{name}", "output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
        task |= {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": f"tasks/{name}.jsonl"}}}
        task |= {"test_split": "test", "doc_to_text": "start", "doc_to_choice": "ends", "doc_to_target": "right"}
        Path(f"tasks/{name}.yaml").write_text(yaml.safe_dump(task | {"fewshot_delimiter": " "}))


if __name__ == "__main__":
    texts = [" ".join(sentence() for _ in range(rng.randint(3, 12))) for _ in range(4000)]
    write("german.jsonl", [{"text": text} for text in texts])
    write("shuffled.jsonl", [{"text": shuffled(text)} for text in texts])
    write_model(texts, 512)
    write_tasks()
