import json
import subprocess
from contextlib import closing

import pytest

from kletter_hpc import KletterError, load_config
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.teachers.pool import Teacher
from tests.doubles.text import documents, english, german
from tests.support import COMET_PYTHON, ROOT, read_zst, require_extra, shared


def teacher(project, quality):
    project.set(quality=quality).write(documents(1))
    return closing(Teacher(resolve(load_config(project.config)).teacher_setup))


def test_comet_gives_its_own_scores_and_sees_the_end_of_a_long_document(project, tiny_comet, tmp_path):
    long, short = english(900), [(english(8 + 9 * i, i), german(english(8 + 9 * i, i))) for i in range(5)]
    whole = german(long)
    pairs = [*short, (long, whole), (long, whole[:-400] + whole[-400:][::-1])]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    command = [COMET_PYTHON, "-P", ROOT / "tests/doubles/tiny_comet.py", tiny_comet["model"], tmp_path / "pairs.json"]
    own = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    with teacher(project, tiny_comet | {"batch_size": 2}) as ours:
        scores = ours.score([[pair] for pair in pairs])
    assert scores[:5] == pytest.approx(own[:5], abs=1e-5) and len(set(own[:5])) == 5
    assert own[5] == own[6]  # COMET alone cuts the damage off
    assert abs(scores[5] - scores[6]) > 1e-5


def test_damage_at_the_end_lowers_a_real_teachers_score(project):
    require_extra("transformers", "cpu")
    doc, other = [doc for doc in read_zst(shared("parallel_docs.jsonl.zst")) if len(doc["en"]) > 4000][:2]
    lines, keep = doc["de"].split("\n"), 3 * doc["de"].count("\n") // 4
    endings = [lines[keep:], other["de"].split("\n")[: len(lines) - keep], []]
    with teacher(project, {"teacher": "similarity"}) as ours:
        whole, replaced, cut = ours.score([[(doc["en"], "\n".join(lines[:keep] + ending))] for ending in endings])
    assert whole > 0.8 and replaced < whole - 0.05 and cut < whole - 0.1


def test_cometkiwis_licence_is_told_before_anything_runs(project):
    project.env["HF_HUB_OFFLINE"] = "1"
    project.set(quality={}).write(documents(1))
    done = project.cli("run")
    assert "gated and for non-commercial use" in done.stderr and "Traceback" not in done.stderr
    assert not project.out.exists()


def test_a_missing_environment_is_named_before_the_translation(project, endpoint, tiny_comet):
    project.set(quality={"model": tiny_comet["model"]}).write(documents(1))
    with pytest.raises(KletterError, match=r"needs the extra 'comet'.*quality\.python"):
        project.run(until=None)
    assert endpoint.calls == []
