import json
import shutil

import numpy as np
import pytest

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.common import hub
from kletter_hpc.text.tokens import load_tokenizer
from tests.doubles.text import documents
from tests.support import require_extra


@pytest.mark.parametrize("trainer", ["openai-community/gpt2", "FacebookAI/xlm-roberta-base"])  # 16-bit and 32-bit ids
@pytest.mark.filterwarnings("ignore")  # importing Megatron gives dozens
def test_the_real_consumers_read_every_format(scored, tmp_path, trainer):
    require_extra("megatron", "consumers, a dependency group")
    import datasets
    from datatrove.pipeline.readers import JsonlReader
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    splits = {"all": {}, "good-0.6": {"keep_share": 0.7, "tokens": 9000}}
    scored.set(select={"splits": splits, "tokenizer": trainer, "source": True, "file_tokens": 5000}).run(until=None)
    tokenizer = load_tokenizer(hub.resolve(trainer, tmp_path).path)
    records, held_out = scored.split("good-0.6"), scored.split("validation")
    texts = [record["text"] for record in records]
    assert 8910 <= sum(tokenizer.count_each(texts)) == sum(record["token_count"] for record in records) <= 9000
    assert len(scored.split("all")) + len(held_out) == 600 and len(held_out) == 12

    loaded = datasets.load_dataset(str(scored.out / "splits"), "good-0.6", cache_dir=str(tmp_path / "cache"))
    assert list(loaded["train"]["text"]) == texts and len(loaded["validation"]) == 12
    assert json.loads(loaded["train"][0]["metadata"]) == {"cluster_id": loaded["train"][0]["cluster_id"]}
    assert [document.text for document in JsonlReader(str(scored.out / "splits/jsonl/good-0.6"))()] == texts
    indices = sorted(scored.out.glob("splits/megatron/good-0.6/*.idx"))
    readers = [IndexedDataset(str(index.with_suffix(""))) for index in indices]  # their arrays die with them
    sequences = [ids.tolist() for reader in readers for ids in reader[:]]
    assert len(indices) == 2 and sequences == [[*tokenizer.encode(text), tokenizer.end_of_text(None)] for text in texts]

    sources = scored.split("good-0.6-source")
    assert [record["text"] for record in sources] == [
        scored.docs[record["origin"]["row"]]["text"] for record in records
    ]
    by_row = {each.record["origin"]["row"]: each for each in kletter_hpc.documents(scored.config, sources=True)}
    for record, source in zip(records, sources, strict=True):
        own = by_row[record["origin"]["row"]]
        assert (own.text, own.source, own.proxy_score) == (record["text"], source["text"], record["proxy_score"])
    card = (scored.out / "splits" / "README.md").read_text()
    assert all(word in card for word in ("good-0.6", "Pearson", "Reply with the translation alone", "## Licences"))
    assert scored.verifies()


def test_splits_are_shuffled_seeded_and_blind_to_sharding(make_project):
    def order(name, shard_tokens, seed=0):
        project = make_project(name).set(translate={"shard_tokens": shard_tokens})
        project.set(select={"tokens": 12_000, "seed": seed, "formats": ["jsonl"], "file_tokens": 5000})
        project.write([doc | {"cluster_id": i // 100} for i, doc in enumerate(documents(300, 30))])
        project.run(until="select")
        return [record["origin"]["row"] for record in project.split("unfiltered")]

    rows = order("one", 10**6)
    assert len(rows) == len(set(rows)) > 80 and abs(np.corrcoef(rows, range(len(rows)))[0, 1]) < 0.25
    assert order("many", 1500) == rows
    assert set(order("reseeded", 10**6, seed=1)) != set(rows)


def test_a_short_split_fails_the_run_and_a_changed_one_replaces_it(project):
    project.set(select={"splits": {"big": {"tokens": 10**6}}}).write([doc | {"cluster_id": 4} for doc in documents(60)])
    with pytest.raises(KletterError, match=r"big: [\d,]+ of 1,000,000 tokens: cluster 4 falls short by 98"):
        project.run(until=None)
    assert len(project.split("big")) == 58 and "is short" in (project.out / "report" / "index.html").read_text()
    project.set(select={"splits": {"big": None, "small": {"tokens": 3000}}}).run(until=None)
    assert {path.parent.name for path in project.out.glob("splits/*/*/*")} == {"small", "validation"}


def test_no_outdated_score_split_or_card_outlives_a_changed_setting(scored):
    scored.write([*scored.docs, {"text": "https://example.org/a", "huge": 10**400}])
    scored.set(select={}).run(until=None)
    card = scored.out / "splits" / "README.md"
    assert str(scored.settings["engine"]["tokenizer"]) not in card.read_text()
    assert list(kletter_hpc.documents(scored.config))[-1].proxy_score == 0
    scored.set(quality={"features": "target-only"}).run(until="pilot")
    kletter_hpc.report(scored.config)
    assert not [path for name in ("proxy", "scores", "splits") for path in scored.out.glob(f"{name}/**/*.*")]
    scored.set(quality={"features": "paired"}).run(until=None)
    card.write_text("edited")
    scored.run(until=None)
    assert card.read_text() == "edited"
    shutil.rmtree(scored.out / "splits")
    scored.run(until=None)
    assert "better-half" in card.read_text() and scored.verifies()
