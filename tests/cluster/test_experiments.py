import json

import pytest

import kletter_hpc
from tests.ablation.experiment import Ablation
from tests.doubles.endpoint import slow
from tests.doubles.text import documents
from tests.support import wait_until


def test_candidates_run_as_one_array_and_a_redo_follows_its_stages(cluster, project, endpoint):
    docs = documents(400)
    endpoint.behaviour = lambda call: 400 if call.text in docs[5]["text"] else slow(0.1)(call)
    candidates = {"wide": {"engine": {"concurrency": 32}}}
    project.set(slurm={"gpus_per_node": 8}, tune={"minutes": 0.03, "documents": 5, "candidates": candidates})
    project.write(docs)
    assert "chosen" not in project.cli("tune", "--json").stdout
    cluster.drain()
    assert kletter_hpc.tune(project.config).chosen == "wide"
    tickets = [json.loads(path.read_text()) for path in project.folder.glob("out-tune/jobs/*.json")]
    assert [len(array["tasks"]) for own in tickets if own["stage"] == "trial" for array in own["arrays"]] == [2]

    project.set(engine={"concurrency": 64}).run()
    endpoint.behaviour = slow(0.6)  # sacct counts whole seconds
    assert kletter_hpc.redo(project.config, until="merge", wait=True).documents.translated == 400
    usage = kletter_hpc.usage(project.folder / "out-redo").by["stage"]
    assert usage["translate"].gpu_hours > 0 == usage["merge"].gpu_hours


@pytest.mark.timeout(600)
def test_a_preempted_training_on_two_nodes_ends_at_the_undisturbed_loss(cluster, tmp_path):
    own = Ablation(tmp_path).set(arms={"a": {"paths": ["german.jsonl"]}})
    own.settings["evaluate"]["tasks"] = {}
    own.set(train={"tokens": 150_000, "learning_rate": 1e-3, "checkpoint_minutes": 0.005})

    def final_loss(folder):
        [manifest] = (own.folder / folder).glob("work/train/*.json")
        return json.loads(manifest.read_text())["validation_loss"][-1]

    kletter_hpc.ablate(own.set(run={"dir": "calm"}).config, until="train")
    own.set(run={"dir": "out"}, train={"nodes": 2}, slurm={"partition": "low", "gpus_per_node": 8, "cpus": 1})
    kletter_hpc.ablate(own.config, until="tokenize", slurm=False)
    kletter_hpc.ablate(own.config, until="train")
    wait_until(lambda: list(own.out.glob("work/train/*/*/launch.json")), 100)
    [nodes] = cluster.jobs("kletter-train", "RUNNING").values()
    wait_until(lambda: list(own.out.glob("work/train/*/*/checkpoint-*/whole")), 200)
    kletter_hpc.ablate(own.set(train={"micro_batch_size": 2}).config, until="train")
    cluster.preempt(cluster.call("scontrol", "show", "hostnames", nodes).split()[1])
    cluster.drain(400)
    assert final_loss("out") == pytest.approx(final_loss("calm"), abs=1e-4)
    assert kletter_hpc.usage(own.config).by["outcome"]["preempted"].gpu_hours > 0
    beats = [json.loads(path.read_text()) for path in sorted(own.out.glob("attempts/train/*.json"))]
    assert [beat["place"]["gpus"] for beat in beats] == [16, 16] and all(0 < b["new_units"] < b["units"] for b in beats)
