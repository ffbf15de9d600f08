import asyncio
import tempfile
import threading
from pathlib import Path

import pytest

from kletter_hpc.common import hub
from tests.cluster.harness import Cluster
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import documents, german
from tests.support import SMOLLM, Project, wait_until


@pytest.fixture(scope="session")
def running_cluster():
    with tempfile.TemporaryDirectory() as folder:  # a short path, since it holds sockets
        cluster = Cluster(Path(folder) / "cluster")
        yield cluster
        cluster.script("stop")


@pytest.fixture(scope="session")
def model_folder():
    """Fetched before a test enters the cluster's network, which reaches nothing."""
    return hub.resolve(SMOLLM, Path.cwd(), weights=True).path


@pytest.fixture
def cluster(running_cluster, tokenizer_folder):
    leave = running_cluster.enter()
    yield running_cluster
    running_cluster.reset()
    leave()


@pytest.fixture
def endpoint(cluster):
    server = Endpoint()
    yield server
    server.stop()


class SlurmProject(Project):
    """Its endpoint answers a few requests and holds the rest, so that a test can interrupt tasks halfway."""

    def begin(self, endpoint, shards=1, per_shard=30, **slurm):
        # The first task to start may get all the answers, and they must not be enough to finish its shard.
        self.endpoint, self.gate, self.allowed = endpoint, threading.Event(), min(10 * shards, 20)
        self.docs = [{"text": doc["text"]} for doc in documents(per_shard * shards, words=40)]
        self.set(slurm={"gpus_per_node": 8, **slurm}, engine={"concurrency": 2}).write(self.docs)
        tokens = self.set(run={"dir": "count"}).run(until="index").tokens.source
        self.set(run={"dir": "out"}, translate={"shard_tokens": -(-tokens // shards)})
        endpoint.behaviour = self._hold
        return self

    async def _hold(self, call):
        await asyncio.sleep(call.is_probe)  # sacct would count a quicker attempt as no time at all
        while not call.is_probe and self.allowed <= 0 and not self.gate.is_set():
            await asyncio.sleep(0.05)
        self.allowed -= not call.is_probe

    def halfway(self, cluster, *options):
        """Submit, and return the running translate jobs once they have saved something."""
        self.run(until="index")
        assert (done := self.cli("submit", *options)).returncode == 0, done.stderr
        wait_until(lambda: self.allowed <= 0 and self.status().documents.translated, pause=0.3)
        return cluster.jobs("kletter-translate", "RUNNING")

    def finishes(self, cluster):
        self.gate.set()
        cluster.drain()
        assert self.verifies(), self.cli("status").stdout
        assert self.texts() == [german(doc["text"]) for doc in self.docs]


@pytest.fixture
def project(tmp_path, endpoint, tokenizer_folder):
    return SlurmProject(tmp_path / "a project", endpoint.url, tokenizer_folder)
