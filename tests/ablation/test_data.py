from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.api.drive import read_run
from kletter_hpc.config.load import load_any
from kletter_hpc.experiments.ablate.data import Sequences, training_data, validation_data
from kletter_hpc.experiments.ablate.records import Training
from kletter_hpc.experiments.ablate.resolve import resolve_ablation
from kletter_hpc.experiments.ablate.results import compare
from kletter_hpc.experiments.ablate.stages import TRAIN
from kletter_hpc.experiments.ablate.statistics import estimate
from kletter_hpc.runner.graph import load_plans
from kletter_hpc.runner.kinds import folder_of
from kletter_hpc.text.megatron import TokenWriter
from kletter_hpc.text.tokens import load_tokenizer
from tests.ablation.experiment import Ablation
from tests.doubles.text import documents, english
from tests.support import jsonl, opened


def texts_of(sequences, tokenizer):
    ids = np.concatenate([sequences[i]["input_ids"] for i in range(len(sequences))]).tolist()
    return tokenizer.decode(ids, keep_control=True).split("<|endoftext|>")[:-1]


@pytest.fixture
def own(tmp_path):
    own = Ablation(tmp_path / "ablation")
    own.settings["evaluate"]["tasks"] = {}
    return own


@settings(max_examples=20)
@given(seed=st.integers(0, 99), length=st.integers(8, 200), first=st.integers(0, 5))
def test_sequences_hold_each_document_once_and_whole(tmp_path_factory, tokenizer, seed, length, first):
    folder, texts = tmp_path_factory.mktemp("tokens"), [doc["text"] for doc in documents(30, seed=seed)]
    for number in range(3):
        writer = TokenWriter(folder / str(number), tokenizer, tokenizer.end_of_text(None))
        writer.write_texts(texts[number::3])
        writer.close()
    paths = sorted(folder.glob("*.bin"))
    whole, branch = Sequences(paths, length, seed, 10**6), Sequences(paths, length, seed, 10**6, first)
    found = texts_of(whole, tokenizer)
    assert not Counter(found) - Counter(texts) and len(found) >= 30 - 1 - length // 30
    assert all((branch[first + i]["input_ids"] == whole[i]["input_ids"]).all() for i in range(len(whole)))


def test_an_outside_corpus_is_sampled_from_end_to_end_apart_from_its_validation_set(own):
    rows = [{"text": f"{part} {english(20, i % 3000)}"} for part in ("early", "late") for i in range(6000)]
    (own.folder / "sorted.jsonl").write_bytes(jsonl([*rows, b"a bad row"]))
    own.set(arms={"a": {"paths": ["sorted.jsonl"]}}, train={"tokens": 60_000})
    kletter_hpc.ablate(own.config, until="tokenize")
    run, tokenizer = opened(own.out), load_tokenizer(own.folder / "model")
    trained, held_out = (
        texts_of(s, tokenizer) for s in (training_data(run, Training("a", 1)), validation_data(run, "a"))
    )
    assert 0.4 < sum(text.startswith("late") for text in trained) / len(trained) < 0.6
    assert held_out and not set(held_out) & set(trained)

    with pytest.raises(KletterError, match=r"arms.a: it has [\d,]+ tokens to train on"):
        kletter_hpc.ablate(own.set(train={"tokens": 10**7}).config)


def test_a_split_is_read_from_its_token_files_if_they_fit(own, project):
    project.set(select={"tokenizer": str(own.folder / "model")}).write(documents(200))
    project.run(until="select")
    own.set(arms={"a": {"run": str(project.out), "split": "unfiltered"}}, train={"tokens": 20_000})
    kletter_hpc.ablate(own.config, until="tokenize")
    project.set(select={"seed": 1}).run(until="select")
    run = opened(own.out)
    assert set(texts_of(training_data(run, Training("a", 1)), load_tokenizer(own.folder / "model"))) < set(
        project.texts()
    )

    def trainings():
        folder = load_plans(folder_of(resolve_ablation(load_any(own.config), read_run)))
        return {task.name for task in TRAIN.planned(folder).values()}

    tasks = trainings()
    arms = {"b": {"paths": ["german.jsonl"]}, "c": {"paths": ["shuffled.jsonl"], "branch_from": "b"}}
    own.set(arms=arms, train={"seeds": [1, 2], "nodes": 2, "branch_step": 5, "validation_tokens": 999})
    assert tasks < trainings()

    other = {"tokenizer": project.settings["engine"]["tokenizer"]}
    for tables, message in (
        ({"train": {"tokens": 10**6}}, "arms.a: it has .* tokens to train on"),
        ({"model": other}, "more than the model"),
        ({"model": {"overrides": {"vocab_size": 50_000}}}, "no Megatron files in the tokenizer"),
        ({"arms": {"a": {"split": "best"}}}, "has the splits unfiltered"),
        ({"train": {"branch_step": None}}, "branch_step must say where"),
    ):
        with pytest.raises(KletterError, match=message):
            kletter_hpc.ablate(own.set(**tables).config)


@pytest.mark.parametrize(("count", "spread"), [(3, 0.002), (3, 0.06), (2, 0.06)])
def test_intervals_cover_the_truth_under_the_noise_of_questions_and_seeds(count, spread):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(500):
        seeds = rng.normal(0, spread, (count, 1))
        tables = [0.01 + seeds + rng.normal(0, 0.3, (1, n)) + rng.normal(0, 0.2, (count, n)) for n in (100, 400, 2000)]
        found = estimate(tables)
        covered += found.low <= 0.01 <= found.high
    assert covered / 500 >= 0.94


@pytest.mark.parametrize(
    ("gained", "lost", "seeds", "verdict"),
    [(12, 7, 1, "within noise"), (30, 2, 1, "one seed"), (30, 2, 3, "better"), (2, 30, 3, "worse")],
)
def test_five_more_of_a_hundred_questions_are_within_noise(gained, lost, seeds, verdict):
    arm, other = np.zeros((2, seeds, 100))
    arm[:, :gained], other[:, -lost:] = 1, 1
    assert compare("a", "b", {"a": {"PIQA": [arm]}, "b": {"PIQA": [other]}})[0].verdict == verdict
