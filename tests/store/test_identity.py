import os
import shutil

import pytest

from kletter_hpc import KletterError
from kletter_hpc.common.resources import TEMPLATES
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import documents, german

DOCS = documents(40)


@pytest.fixture
def begun(project):
    shutil.copy(TEMPLATES / "prompts" / "default.toml", project.folder / "prompt.toml")
    project.set(translate={"shard_tokens": 1000, "prompt": "prompt.toml"}).write(DOCS)
    project.run(shards=1)
    return project


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ("translate", "chunk_tokens", 500),
        ("translate", "shard_tokens", 2000),
        ("translate", "target", "fr"),
        ("translate", "prompt", "paper"),
        ("sampling", "temperature", 0.5),
        ("engine", "model", "other"),
        ("engine", "tokenizer", "openai-community/gpt2"),
        ("input", "max_row_mb", 5),
    ],
)
def test_a_changed_setting_is_refused_by_name(begun, table, key, value):
    frozen = (begun.out / "run.json").read_bytes()
    with pytest.raises(KletterError, match=f"{table}.{key}: was"):
        begun.set(**{table: {key: value}}).run()
    assert (begun.out / "run.json").read_bytes() == frozen


def test_an_edited_prompt_file_is_refused(begun):
    prompt = begun.folder / "prompt.toml"
    prompt.write_text(prompt.read_text().replace("completely", "freely"))
    with pytest.raises(KletterError, match=r"translate\.prompt"):
        begun.run()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda project: project.write(DOCS[:-1]), "a.jsonl has changed"),
        (lambda project: project.write(DOCS[::-1]), "a.jsonl has changed"),
        (lambda project: project.write(DOCS, "b.jsonl"), "b.jsonl is new"),
        (lambda project: project.write(DOCS).rename(project.folder / "data/c.jsonl"), "a.jsonl is gone"),
    ],
)
def test_changed_input_is_refused(begun, change, message):
    change(begun)
    with pytest.raises(KletterError, match=message):
        begun.run()
    assert message in begun.cli("verify").stderr


def test_concurrency_url_mtime_and_place_are_free(begun):
    other = Endpoint()
    os.utime(begun.folder / "data" / "a.jsonl", (1, 1))
    begun.set(engine={"concurrency": 3, "url": other.url})
    moved = shutil.copytree(begun.folder, begun.folder.with_name("moved"))
    shutil.rmtree(begun.folder)
    begun.config, begun.out = moved / "run.toml", moved / "out"
    begun.run()
    other.stop()
    assert 0 < len(other.document_calls) < len(DOCS)
    assert begun.texts() == [german(doc["text"]) for doc in DOCS]
    assert begun.verifies()


def test_a_mistake_can_be_mended_until_something_is_translated(project, endpoint):
    endpoint.behaviour = lambda call: 404 if call.body["model"] == "test" else None
    project.write(DOCS)
    with pytest.raises(KletterError, match=r"404.*engine\.model"):
        project.run()
    assert project.set(engine={"model": "right"}, translate={"shard_tokens": 1000}).run(until=None).complete
    assert len(list(project.out.glob("work/prepare/*.json"))) == 1
    assert project.verifies()


def test_a_newer_format_is_refused(begun):
    frozen = begun.out / "run.json"
    frozen.write_bytes(frozen.read_bytes().replace(b'"format":2', b'"format":3', 1))
    with pytest.raises(KletterError, match="newer than this kletter-hpc"):
        begun.status()
