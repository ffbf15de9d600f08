"""An engine, a teacher and a stage are each added as docs/extending.md says, with the code of that page."""

import json
import re
import sys
from dataclasses import replace
from importlib import import_module

import pytest

from kletter_hpc import KletterError, load_config
from kletter_hpc.cluster import script
from kletter_hpc.config.registry import ENGINES, TEACHERS
from kletter_hpc.runner.kinds import KINDS
from kletter_hpc.stages.quality.stages import read_pilot
from kletter_hpc.stages.release.stages import REPORT
from kletter_hpc.stages.translate.stages import TRANSLATE
from tests.doubles.text import documents, german
from tests.support import ROOT, opened, require_extra


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Save the page's example with this file name as a module that can be imported."""

    def save(name):
        [code] = re.findall(rf"```python\n(# {name}\.py\n.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
        (tmp_path / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, name, raising=False)
        return import_module(name)

    return save


def test_an_engine_is_one_module_and_one_line(project, module, monkeypatch):
    project.set(engine={"kind": "dictionary", "url": None, "model": project.settings["engine"]["tokenizer"]})
    with pytest.raises(KletterError, match=r"engine\.kind: it must be one of 'vllm', 'openai', 'ctranslate2'"):
        load_config(project.config)

    module("dictionary")
    monkeypatch.setitem(ENGINES, "dictionary", "dictionary:DictionaryConfig")
    docs = documents(5)
    words = {word: german(word) for doc in docs for word in re.findall(r"\w+", doc["text"])}
    model = project.folder / "model"
    model.mkdir()
    (model / "model.bin").write_text(json.dumps(words))
    project.set(engine={"model": "model", "cards": 2}).write(docs)
    assert project.run().gpu_hours > 0 and project.texts() == [german(doc["text"]) for doc in docs]
    assert script.resources(load_config(project.config), TRANSLATE.needs).gpus_per_node == 2


def test_a_teacher_is_one_module_and_one_line(scored, module, monkeypatch):
    require_extra("torch", "cpu")
    module("lengths")
    monkeypatch.setitem(TEACHERS, "lengths", "lengths")
    scored.set(quality={"teacher": "lengths", "model": None, "python": None, "documents": 200}).run(until="pilot")
    pilot = list(read_pilot(opened(scored.out)))
    assert len(pilot) > 150
    for each in pilot:
        assert each.score == pytest.approx(
            min(len(each.source), len(each.text)) / max(len(each.source), len(each.text))
        )


def test_a_stage_declares_what_it_reads_and_the_runner_does_the_rest(project, module, monkeypatch):
    stage = module("words").WORDS
    monkeypatch.setitem(KINDS, "run", replace(KINDS["run"], last=replace(REPORT, reads=(*REPORT.reads, stage))))
    project.set(translate={"shard_tokens": 1000}).write(documents(40))
    project.run(until=None, shards=1)
    [first] = project.out.glob("work/words/*.json")
    status = project.run(until=None)
    assert status.complete and status.stages["words"] == status.stages["translate"] and first.exists()
    counted = sum(manifest.words for manifest in stage.results(opened(project.out)).values())
    assert counted == sum(len(text.split()) for text in project.texts())
