import pytest

from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.run import RunFolder
from tests.doubles.text import documents, english


def shards_of(project):
    project.run(until="index")
    return list(read_index(RunFolder(project.out)).shards.values())


@pytest.mark.parametrize("files", [1, 4500])
def test_shards_are_even_however_the_input_is_filed(project, files):
    docs = documents(4500, words=30)
    for number in range(files):
        project.write(docs[number::files], f"{number:05d}.jsonl")
    shards = shards_of(project.set(translate={"shard_tokens": 20_000}))
    sizes = [shard.tokens for shard in shards]
    assert len(sizes) == -(-sum(sizes) // 20_000)
    assert max(sizes) < 1.03 * min(sizes)
    assert sum(shard.rows for shard in shards) == 4500


def test_a_document_larger_than_a_shard_stands_alone(project):
    project.write([*documents(60), {"text": english(9000)}, *documents(60)])
    shards = shards_of(project.set(translate={"shard_tokens": 2000}))
    assert max(shards, key=lambda shard: shard.tokens).rows == 1
    assert all(shard.rows for shard in shards)


def test_a_trial_is_spread_over_the_corpus_and_counts_towards_it(project, endpoint):
    project.set(translate={"shard_tokens": 1000}).write(documents(120))
    total = len(shards_of(project))
    assert not project.run(shards=2, until=None).complete
    assert [int(path.name[:6]) for path in sorted(project.out.glob("translated/*"))] == [total // 4, 3 * total // 4]
    assert not project.verifies()
    assert project.run(until=None).complete
    assert len(endpoint.document_calls) == 120
