import json

import pytest

from kletter_hpc.config.ablate import GERMAN_TASKS
from kletter_hpc.stages.release.results import CORE
from tests.ablation.experiment import Ablation
from tests.doubles.text import documents
from tests.support import jsonl, read_zst, require_extra, shared


@pytest.mark.timeout(600)
def test_real_german_beats_its_shuffled_words_on_held_out_german(tmp_path, project):
    texts = [line for row in read_zst(shared("parallel_docs.jsonl.zst")) for line in row["de"].split("\n")]
    own = Ablation(tmp_path / "an ablation", texts)
    (own.folder / "german.jsonl").write_bytes(jsonl({"text": text} for text in texts))
    (own.folder / "shuffled.jsonl").write_bytes(jsonl({"text": own.shuffled(text)} for text in texts))
    arms = {"shuffled": {"paths": ["shuffled.jsonl"]}, "german": {"paths": ["german.jsonl"]}}
    arms["annealed"] = arms["german"] | {"branch_from": "shuffled"}
    done = own.set(arms=arms, train={"tokens": 200_000, "branch_step": 130}).cli("ablate")
    assert done.returncode == 0, done.stderr
    assert CORE in done.stdout and "german against shuffled" in done.stdout

    results = json.loads((own.out / "results.json").read_text())
    on_german = {(d["arm"], d["other"]): d for d in results["differences"] if d["measure"] == "loss on german"}
    assert on_german["german", "shuffled"]["difference"]["high"] < 0
    assert on_german["annealed", "shuffled"]["difference"]["high"] < 0
    assert on_german["german", "shuffled"]["verdict"] == "one seed"
    assert results["arms"]["shuffled"]["losses"]["shuffled"] < results["arms"]["german"]["losses"]["shuffled"]
    assert results["questions"] == {"Article": 100, "Order": 100}
    # The branch goes on from its parent's weights, not from random ones.
    curves = {name: arm["training_loss"] for name, arm in results["arms"].items()}
    assert curves["annealed"][0][0] > 130 and curves["annealed"][0][1] < curves["german"][0][1] - 1

    project.set(report={"ablation": str(own.out)}).write(documents(3))
    project.run(until=None)
    for page in (own.out, project.out):
        assert "annealed (from shuffled)" in (page / "report" / "index.html").read_text()


def test_the_default_tasks_are_the_installed_harnesss_and_a_wrong_name_fails_before_training(tmp_path):
    require_extra("lm_eval", "ablate")
    from lm_eval.tasks import TaskManager

    assert set(GERMAN_TASKS.values()) <= set(TaskManager().all_tasks)
    own = Ablation(tmp_path).set(arms={"a": {"paths": ["german.jsonl"]}}, evaluate={"tasks": {"Order": "hellaswag_d"}})
    done = own.cli("ablate")
    assert done.returncode == 1 and "no task 'hellaswag_d'" in done.stderr and "hellaswag_de" in done.stderr
    assert not (own.out / "work").exists()
