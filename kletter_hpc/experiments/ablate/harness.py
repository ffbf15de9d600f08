"""A process that runs lm-evaluation-harness.

Given only a run folder, it fetches and tries the benchmarks. Given an arm, a seed and an output file too, it evaluates
that model.
"""

import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

from kletter_hpc.experiments.ablate.data import validation_data
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.records import Evaluated, Training
from kletter_hpc.experiments.ablate.stages import read_trained, validation_arms


def ask(run: AblationFolder, model: Any, limit: int | None = None) -> dict[str, list[float]]:
    """Return the result of each question, by benchmark. Questions and examples are the same for every model."""
    config = run.config
    include = config.evaluate.include_path and str(config.path(config.evaluate.include_path))
    names = [task.partition(":")[0] for task in config.evaluate.tasks.values()]
    manager = TaskManager(include_path=include, include_defaults=False)
    if not set(names) <= set(manager.all_tasks):  # Indexing lm-eval's thousands of tasks is slow.
        manager = TaskManager(include_path=include)
    for name in set(names) - set(manager.all_tasks):
        sys.exit(
            f"lm-eval has no task '{name}'; the nearest are {get_close_matches(name, manager.all_tasks, cutoff=0)}"
        )

    items = {}
    for column, (name, _, metric) in ((column, task.partition(":")) for column, task in config.evaluate.tasks.items()):
        options = {"num_fewshot": config.evaluate.shots, "task_manager": manager, "limit": limit, "bootstrap_iters": 0}
        by_task = simple_evaluate(model, tasks=[name], **options)["samples"]
        samples = [
            s
            for _, subtask in sorted(by_task.items())
            for s in sorted(subtask, key=lambda s: (s["filter"], s["doc_id"]))
        ]
        metric = metric or ("acc_norm" if "acc_norm" in samples[0] else "acc")
        if not all(isinstance(sample.get(metric), int | float) for sample in samples):
            sys.exit(f"{name} gives no number '{metric}' for each question; its metrics are {samples[0]['metrics']}")
        items[column] = [float(sample[metric]) for sample in samples]
    return items


def evaluate(run: AblationFolder, training: Training) -> Evaluated:
    from lm_eval.models.huggingface import HFLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    experiment, device = run.settings, "cuda" if torch.cuda.is_available() else "cpu"
    train, folder = experiment.config.train, read_trained(run, training).file(run, "model/config.json").parent
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device).eval()
    losses: dict[str, list[float]] = {}
    with torch.inference_mode():
        for arm in validation_arms(run):
            sequences = validation_data(run, arm)
            batches = (torch.from_numpy(sequences[i]["input_ids"])[None].to(device) for i in range(len(sequences)))
            losses[arm] = [model(input_ids=ids, labels=ids).loss.item() for ids in batches]
    harness = HFLM(
        model,
        tokenizer=AutoTokenizer.from_pretrained(experiment.models["model.tokenizer"].path),
        max_length=train.sequence_length,
        batch_size=experiment.config.evaluate.batch_size,
        add_bos_token=False,  # The model has seen no such token in training.
        prefix_token_id=experiment.end_token,
    )
    return Evaluated(attempt="", items=ask(run, harness), losses=losses)


def main(run_dir: str, arm: str = "", seed: str = "", output: str = "") -> None:
    run = AblationFolder(Path(run_dir))
    if arm:
        Path(output).write_bytes(evaluate(run, Training(arm, int(seed))).encode())
    else:
        ask(run, "dummy", limit=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
