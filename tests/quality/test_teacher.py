import json
import shutil
import subprocess
import threading
from contextlib import closing

import numpy as np
import pytest

import kletter_hpc
from kletter_hpc import Config, KletterError, load_config
from kletter_hpc.common import hub
from kletter_hpc.stages.quality.scoring import lazy_teacher
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.teachers import start_teacher
from tests.doubles.teacher import install
from tests.doubles.text import documents, english, german
from tests.support import COMET_PYTHON, ROOT, jsonl, opened, read_zst, require_extra, shared


def teacher(project, quality):
    project.set(quality=quality).write(documents(1))
    return closing(start_teacher(resolve(load_config(project.config)).teacher_setup))


def test_comet_gives_its_own_scores_and_sees_the_end_of_a_long_document(project, tiny_comet, tmp_path):
    long, short = english(900), [(english(8 + 9 * i, i), german(english(8 + 9 * i, i))) for i in range(5)]
    whole = german(long)
    pairs = [*short, (long, whole), (long, whole[:-400] + whole[-400:][::-1])]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    command = [COMET_PYTHON, "-P", ROOT / "tests/doubles/tiny_comet.py", tiny_comet["model"], tmp_path / "pairs.json"]
    own = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    with teacher(project, tiny_comet | {"batch_size": 2, "precision": "float32"}) as ours:
        scores = [score.mean for score in ours.score([pair] for pair in pairs)]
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
    assert whole.mean > 0.8 and replaced.mean < whole.mean - 0.05 and cut.mean < whole.mean - 0.1
    assert whole.worst > 0.5 > replaced.worst and cut.worst == 0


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


def test_metricx_follows_its_published_formula(tmp_path):
    """Its weights cannot be fetched, so this is a tiny model of its architecture, stored as MetricX-24's are."""
    require_extra("transformers", "cpu")
    import torch
    from transformers import AutoTokenizer, MT5Config, MT5ForConditionalGeneration

    torch.manual_seed(0)
    model = MT5ForConditionalGeneration(MT5Config(d_model=16, d_kv=4, d_ff=16, num_layers=2, num_heads=2)).eval()
    model.lm_head.weight = torch.nn.Parameter(4 * torch.randn_like(model.shared.weight))
    (tmp_path / "config.json").write_text(json.dumps(model.config.to_dict() | {"tie_word_embeddings": False}))
    shutil.copy(hub.resolve("google-t5/t5-small", tmp_path).path / "spiece.model", tmp_path)
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")

    def errors(row):
        ids = tokenizer(f"source: {row['src']} candidate: {row['mt']}", return_tensors="pt").input_ids[:, :-1]
        return model(input_ids=ids, decoder_input_ids=torch.zeros(1, 1, dtype=torch.long)).logits[0, 0, 250089].item()

    rows = [{"id": i, "src": english(5 + 7 * i, i), "mt": german(english(5 + 7 * i, i))} for i in range(8)]
    with torch.no_grad():
        model.lm_head.weight[250089] *= 12 / np.median([errors(row) for row in rows])
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    expected = [1 - min(max(errors(row), 0), 25) / 25 for row in rows]
    tables = {"run": {"dir": "out"}, "input": {"paths": "data"}, "translate": {"target": "de"}}
    quality = {"teacher": "metricx", "model": str(tmp_path), "precision": "float32"}
    config = Config(**tables, engine={"kind": "vllm", "model": "unused"}, quality=quality)
    results = list(kletter_hpc.score_pairs([*rows, {"src": "It is missing.", "mt": ""}], config=config))
    assert [each["teacher_score"] for each in results] == pytest.approx([*expected, 0], abs=1e-4)
    assert len({round(score, 3) for score in expected}) > 4


def test_the_command_scores_any_tools_pairs(project):
    install(project)
    rows = [{"id": 7, "src": "One two.", "mt": "Eins zwei drei."}, b"bad", {"src": "Lost.", "mt": None}, {"mt": "Ja."}]
    project.config = project.write(b"\xef\xbb\xbf" + jsonl(rows).replace(b"\n", b"\r\n\r\n"))
    done = project.cli(
        "score", "--teacher", "similarity", "--model", "teacher", "--python", "python", cwd=project.folder
    )
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert results[0] == {"id": 7, "teacher_score": 1.25, "teacher_worst": 1.25}, done.stderr
    assert [(each["teacher_score"], "note" in each) for each in results[1:]] == [(None, True), (0, False), (None, True)]
    assert "2 pairs have a mean score of 0.6250; 2 have a note" in done.stderr
    assert "needs an engine" in project.cli("score", "--teacher", "judge").stderr


def test_a_job_with_gpus_stops_if_torch_finds_none(project):
    install(project).write(documents(1))
    project.run(until="index")
    run = opened(project.out)
    attempt = Attempt(run, "pilot", "0", Place(gpus=8, job="1", node="n7"), threading.Event())
    with lazy_teacher(run) as teacher_for, pytest.raises(KletterError, match=r"8 GPUs on n7, but torch .* finds none"):
        teacher_for(attempt)
