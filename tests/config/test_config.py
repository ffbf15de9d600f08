import pytest

from kletter_hpc import KletterError, load_config
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config.slurm import minutes
from tests.doubles.text import documents


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"translate": {"chunk_token": 5}}, "translate: unknown key 'chunk_token'; did you mean 'chunk_tokens'"),
        ({"engin": {"kind": "vllm"}}, "unknown key 'engin'; did you mean 'engine'"),
        ({"slurm": {"translate": {"Partition": "a"}}}, "slurm.translate: unknown key 'Partition'.*'partition'"),
        ({"translate": {"target": None}}, "translate.target: this key is required"),
        ({"translate": {"buckets": {"5k": {"beta": 1}}}}, "no bucket '5k'; the buckets are 4k, 8k, 12k"),
        ({"translate": {"bucket_edges": [9, 3]}}, "must rise"),
        ({"engine": {"url": "localhost:8000"}}, "needs a url"),
        ({"engine": {"concurrency": 0}}, "engine.concurrency"),
        ({"slurm": {"time": "4h"}}, "slurm.time"),
        ({"slurm": {"sbatch": {"array": "0-3"}}}, "set by kletter"),
        ({"slurm": {"sbatch": {"comment": "a\nrm -rf x"}}}, "one line"),
    ],
)
def test_a_mistake_is_named(project, tables, message):
    with pytest.raises(KletterError, match=message):
        load_config(project.set(**tables).config)


@pytest.mark.parametrize(
    "tables",
    [
        {"engine": {"url": "http://me:hunter2@127.0.0.1/v1"}},
        {"engine": {"args": {"hf_token": "hunter2"}}},
        {"engine": {"api_key_env": "sk-hunter2"}},
        {"slurm": {"setup": ["export OPENAI_API_KEY='hunter2'"]}},
    ],
)
def test_a_secret_in_the_config_is_refused_and_not_repeated(project, tables):
    with pytest.raises(KletterError) as error:
        load_config(project.set(**tables).config)
    assert "hunter2" not in str(error.value).replace(str(project.config), "")


@pytest.mark.parametrize(
    ("translate", "message"),
    [
        ({"target": "Deutsch"}, "no language code"),
        ({"target": "en"}, "both English"),
        ({"source": "sw"}, "translate.probes"),
        ({"prompt": "nowhere.toml"}, "translate.prompt"),
        ({"max_output_tokens": 500}, "would cut off"),
    ],
)
def test_settings_that_cannot_work_leave_no_run_folder(project, translate, message):
    project.set(translate=translate).write(documents(1))
    with pytest.raises(KletterError, match=message):
        project.run()
    assert not project.out.exists()


def test_a_config_saved_on_windows_is_the_same(project):
    clean = load_config(project.config)
    project.config.write_bytes(b"\xef\xbb\xbf" + project.config.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(project.config) == clean


def test_buckets_have_their_own_budgets(project):
    translate = load_config(project.set(translate={"buckets": {"64k": {"chunk_tokens": 900}}}).config).translate
    assert translate.bucket_names == ["4k", "8k", "12k", "16k", "20k", "32k", "64k", "overflow"]
    assert [budget.chunk_tokens for budget in translate.budgets()] == [2000] * 6 + [900, 2000]
    assert [translate.bucket_index(tokens) for tokens in (1, 4096, 4097, 65536, 65537)] == [0, 0, 1, 6, 7]


def test_cpu_stages_inherit_no_gpus(project):
    slurm = {"gpus_per_node": 8, "account": "a", "sbatch": {"gres": "gpu:8", "nice": 5}, "index": {"account": "b"}}
    index = load_config(project.set(slurm=slurm).config).slurm.resources("index", uses_gpus=False)
    assert (index.gpus_per_node, index.account, index.sbatch) == (0, "b", {"nice": 5})


def test_time_limits_are_read_as_sbatch_reads_them():
    assert [minutes(t) for t in (90, "1:30", "4:00:00", "1-2", "1-0:30")] == [90, 1.5, 240, 1560, 1470]


@pytest.mark.parametrize("template", ["b200", "paper", "single-gpu", "cascade"])
def test_a_template_gives_its_engine_the_gpus_that_it_uses(template):
    config = load_config(TEMPLATES / f"{template}.toml")
    for own in (config, *([config.varied(config.redo)] if config.redo else [])):
        assert own.slurm.gpus_per_node == own.engine.gpus
