import gzip

import pytest

import kletter_hpc
from tests.doubles.text import documents
from tests.support import jsonl


def test_a_large_compressed_file_among_small_plain_ones_counts_by_its_own_density(project, monkeypatch):
    monkeypatch.setattr("kletter_hpc.stages.prepare.estimate._BYTES_READ_WHOLE", 0)
    for number in range(12):
        project.write(documents(2, seed=number), f"{number:02}.jsonl")
    project.write(gzip.compress(jsonl(documents(2000))), "01.jsonl.large.gz")
    estimate = kletter_hpc.estimate(project.config)
    assert estimate.tokens_left == pytest.approx(project.run(until="index").tokens.source, rel=0.1)
