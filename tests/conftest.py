import os
import subprocess
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kletter_hpc.common import hub
from kletter_hpc.text.tokens import load_tokenizer
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import documents, german
from tests.support import COMET_PYTHON, ROOT, SMOLLM, Project, require

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer_folder():
    return hub.resolve(SMOLLM, Path.cwd()).path


@pytest.fixture(scope="session")
def tokenizer(tokenizer_folder):
    return load_tokenizer(tokenizer_folder)


@pytest.fixture
def endpoint():
    server = Endpoint()
    yield server
    server.stop()


@pytest.fixture
def make_project(tmp_path, endpoint, tokenizer_folder):
    return lambda name: Project(tmp_path / name, endpoint.url, tokenizer_folder)


@pytest.fixture
def project(make_project):
    return make_project("a project")


@pytest.fixture(scope="session")
def tiny_comet(tmp_path_factory):
    """The [quality] table for the real COMET code on an untrained checkpoint."""
    require(COMET_PYTHON.exists(), "needs COMET's environment, which `make test` builds")
    folder = tmp_path_factory.mktemp("comet")
    subprocess.run([COMET_PYTHON, "-P", ROOT / "tests/doubles/tiny_comet.py", folder], check=True, capture_output=True)
    return {"model": str(folder), "python": str(COMET_PYTHON)}


@pytest.fixture
def scored(project, endpoint):
    """A project with 600 documents in three clusters, translations of varying length, and a quick teacher."""

    def shortened(call):
        words = german(call.text).split(" ")
        return " ".join(words[: len(words) * (100 - zlib.crc32(call.text.encode()) % 20) // 100])

    endpoint.behaviour = shortened
    project.docs = [doc | {"cluster_id": 3 if i < 30 else 1 + i % 3 // 2} for i, doc in enumerate(documents(600, 30))]
    teacher.install(project).write(project.docs)
    return project.set(
        translate={"shard_tokens": 10_000}, engine={"concurrency": 32}, checks={"tolerate": ["omission"]}
    )
