import asyncio
import contextlib
import json

import psutil
import pytest

import kletter_hpc
from kletter_hpc import KletterError, load_config
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config.variants import Variant
from kletter_hpc.engines.base import Reply, Request
from kletter_hpc.engines.openai import OpenAIConfig
from kletter_hpc.experiments.tune import choose, meter
from kletter_hpc.experiments.tune.resolve import cost_of, tune_config
from tests.doubles import teacher
from tests.doubles.text import documents, german
from tests.engines.vllm_on_cpu import SENTENCES, use_vllm

SECONDS = {"test": 0.2, "quick": 0.06, "terse": 0.02, "shy": 0.02}


async def models(call):
    """`terse` leaves a tenth out, `shy` refuses a fifth of the documents, and `fatal` kills its caller."""
    model, words = call.body["model"], german(call.text).split(" ")
    if model == "fatal":
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # It has ended, or an earlier request has killed it.
                if "kletter_hpc.experiments.tune.measure" in process.cmdline():
                    process.kill()
    await asyncio.sleep(SECONDS.get(model, 0))
    if model == "shy" and len(call.text) % 5 == 0 and not call.is_probe:
        return 400
    return " ".join(words[: len(words) * 9 // 10]) if model == "terse" else None if model in SECONDS else 404


def candidates(*names):
    return {name: {"engine": {"model": name}} for name in names}


@pytest.fixture
def tunable(project, endpoint):
    endpoint.behaviour = models
    project.write(documents(3000, 40))
    return project.set(tune={"minutes": 0.05, "documents": 80}, translate={"max_attempts": 1})


def test_the_fastest_that_is_no_worse_is_chosen_and_failures_are_rows(tunable, endpoint):
    absent = {"absent": {"engine": {"tokenizer": "./nowhere"}}}
    teacher.install(tunable).set(tune={"candidates": candidates("quick", "terse", "shy", "gone", "fatal") | absent})
    done = tunable.cli("tune")
    assert done.returncode == 0, done.stderr
    assert "7 candidates run for" in done.stderr.splitlines()[0]
    for line in ("terse is ruled out: its score is lower", "shy is ruled out: it rejects more", "quick is the fastest"):
        assert line in done.stdout
    assert (
        "gone failed:" in done.stdout
        and "404" in done.stdout
        and "fatal failed: it was ended by signal 9" in done.stdout
    )
    assert "absent failed: engine.tokenizer" in done.stdout and "request_refused" in done.stdout

    calls = len(endpoint.calls)
    tuning = kletter_hpc.tune(tunable.config)
    rows = {row.name: row for row in tuning.candidates}
    assert len(endpoint.calls) == calls and not tunable.out.exists()
    assert rows["quick"].difference.high == 0 > rows["terse"].difference.high
    assert rows["quick"].tokens_per_gpu_second > rows["base"].tokens_per_gpu_second

    tuned = load_config(tuning.config)
    assert (tuned.engine.model, tuned.run_dir, tuned.tune) == ("quick", tunable.out, None)
    status = kletter_hpc.run(tuned, until="translate")
    # The projection is the corpus's output over the measured rate, and one start.
    generating = 3600 * rows["quick"].gpu_hours - rows["quick"].startup_seconds
    assert generating * rows["quick"].tokens_per_gpu_second == pytest.approx(status.tokens.output, rel=0.05)


def test_a_wide_interval_is_no_evidence_that_a_candidate_is_no_worse(tunable, endpoint):
    async def uneven(call):
        """Each model leaves a tenth out of other documents, so they are equally good but differ much."""
        is_quick, words = call.body["model"] == "quick", german(call.text).split(" ")
        await asyncio.sleep(0.02 if is_quick else 0.2)
        is_cut = len(call.text) % 2 == is_quick and not call.is_probe
        return " ".join(words[: len(words) * 9 // 10]) if is_cut else None

    endpoint.behaviour = uneven
    teacher.install(tunable).set(tune={"minutes": 0.03, "documents": 60, "candidates": candidates("quick")})
    tuning = kletter_hpc.tune(tunable.config)
    assert tuning.chosen == "base" and "more than tune.margin" in tuning.candidates[1].objection
    endpoint.calls.clear()
    assert kletter_hpc.tune(tunable.set(tune={"margin": 0.1}).config).chosen == "quick" and not endpoint.calls


def test_without_a_teacher_only_the_layout_may_change_and_a_new_candidate_runs_alone(tunable, endpoint):
    tunable.set(tune={"minutes": 0.03, "documents": 5, "candidates": candidates("quick")})
    assert kletter_hpc.tune(tunable.config).chosen == "base"
    endpoint.calls.clear()
    tunable.set(tune={"candidates": {"wide": {"engine": {"concurrency": 32}}}})
    tuning = kletter_hpc.tune(tunable.config)
    assert tuning.chosen == "wide" and "no [quality]" in tuning.candidates[1].objection
    assert {call.body["model"] for call in endpoint.calls} == {"test"}
    assert len(list(tunable.folder.glob("out-tune/attempts/trial/*"))) == 3


def test_engines_that_need_half_a_node_run_in_pairs(tunable, endpoint, monkeypatch):
    monkeypatch.setattr(OpenAIConfig, "gpus", property(lambda own: 4 if own.concurrency == 7 else 8))
    tunable.set(tune={"minutes": 0.03, "documents": 5, "candidates": {"half": {"engine": {"concurrency": 7}}}})
    whole, half = kletter_hpc.tune(tunable.config).candidates
    assert (whole.gpus, whole.engines, half.gpus, half.engines) == (8, 1, 8, 2)
    assert endpoint.most_in_flight > 8 and half.gpu_hours < whole.gpu_hours


def test_a_failed_candidate_is_tried_again_on_request(tunable, endpoint):
    endpoint.behaviour = lambda call: 404
    tunable.set(tune={"minutes": 0.02, "documents": 5})
    assert "add --retry" in tunable.cli("tune").stderr
    endpoint.behaviour = models
    assert kletter_hpc.tune(tunable.config).chosen is None
    assert json.loads(tunable.cli("tune", "--retry", "--json").stdout)["chosen"] == "base"


def test_real_vllm_is_measured_and_one_that_does_not_start_is_a_row(project):
    use_vllm(project).write([{"text": text} for text in SENTENCES])
    project.set(tune={"documents": 2, "candidates": {"bad": {"engine": {"args": {"max_num_seqs": 1024}}}}})
    done = project.cli("tune", "--json")
    assert done.returncode == 0, done.stderr
    base, bad = json.loads(done.stdout)["candidates"]
    assert base["tokens_per_gpu_second"] > 0 and base["startup_seconds"] > 1 and base["documents"] == 2
    assert "max_num_batched_tokens" in bad["error"]


def test_requests_that_outlast_the_trial_count_by_their_tokens_so_far(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(meter, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class Endless:
        check_health = close = None

        async def generate(self, request):
            for second in range(1, 101):
                now[0] = float(second)
                request.on_tokens(second if second < 30 else 7 * second)  # slow while it warms up
            return Reply("", "stop", 700)

    own = meter.Meter(Endless(), slots=1)
    now[0] = 0.5
    asyncio.run(own.generate(Request("", [], 0, 0)))
    assert own.rate() == (pytest.approx(7), True)


def test_the_template_states_its_cost_and_two_engines_on_a_node_get_half_of_it_each(tmp_path):
    (file := tmp_path / "b200.toml").write_text((TEMPLATES / "b200.toml").read_text())
    config = tune_config(load_config(file))
    config.slurm.memory, config.slurm.sbatch = "800G", {"gres": "nvme:100,gpu:b200:8", "exclusive": True}
    assert "9 candidates" in (cost := cost_of(config)) and "at most 73.2" in cost
    (tuned := tmp_path / "elsewhere.toml").write_text(choose._config_text(config, "two-tp4"))
    own = load_config(tuned).slurm.resources("translate", uses_gpus=True)
    assert (own.gpus_per_node, own.cpus, own.max_parallel, own.memory) == (4, 16, 252, "400G")
    assert own.sbatch == {"gres": "nvme:100,gpu:b200:4", "exclusive": False}
    assert config.varied(Variant(engine={"args": {"max_num_seqs": 1}})).engine.args["data_parallel_size"] == 8


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"engine": {"modle": "x"}}, "candidates.a: engine: unknown key 'modle'"),
        ({"translate": {"target": "fr"}}, "target"),
    ],
)
def test_a_mistake_in_a_candidate_is_named(project, candidate, message):
    with pytest.raises(KletterError, match=message):
        load_config(project.set(tune={"candidates": {"a": candidate}}).config)
