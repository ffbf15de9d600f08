import gzip

import pytest

from kletter_hpc import load_config
from kletter_hpc.stages.prepare.estimate import estimate_size
from kletter_hpc.stages.resolve import resolve
from tests.doubles.text import documents
from tests.support import jsonl


def test_a_large_compressed_file_among_small_plain_ones_counts_by_its_own_density(project):
    for number in range(12):
        project.write(documents(2, seed=number), f"{number:02}.jsonl")
    project.write(gzip.compress(jsonl(documents(2000))), "01.jsonl.large.gz")
    estimate = estimate_size(resolve(load_config(project.config)))
    assert estimate.tokens == pytest.approx(project.run(until="index").tokens.source, rel=0.1)
