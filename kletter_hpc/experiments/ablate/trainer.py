"""One process of a training under torchrun, which runs transformers' Trainer on an arm's sequences.

Its arguments are the run folder, the attempt's folder, the arm, the seed, the checkpoint to start from, and how the
processes find each other. It saves and ends when a file `stop` appears in the attempt's folder.
"""

import json
import math
import multiprocessing
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_callback import PrinterCallback

from kletter_hpc.config.ablate import TrainConfig
from kletter_hpc.experiments.ablate.checkpoints import mark_whole, unmark, whole_checkpoints
from kletter_hpc.experiments.ablate.data import training_data, validation_data
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.records import Training

_LOG_POINTS, _VALIDATION_POINTS = 100, 20


class Checkpoints(TrainerCallback):  # type: ignore[misc]
    """A callback that decides when to save and stop, keeps only the needed checkpoints, and fails on a NaN loss."""

    def __init__(self, folder: Path, train: TrainConfig, branch_point: int | None) -> None:
        self._branch_point = branch_point
        self._folder, self._train, self._saved = folder, train, time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        due = time.monotonic() - self._saved >= 60 * self._train.checkpoint_minutes
        flags = torch.tensor([due, (self._folder / "stop").exists()], dtype=torch.uint8, device=args.device)
        # The first process decides, since clocks and views of a network file system differ.
        torch.distributed.broadcast(flags, 0)
        last = state.global_step == state.max_steps
        control.should_training_stop |= bool(flags[1])
        control.should_save = bool(flags.any()) or last or state.global_step == self._branch_point
        control.should_evaluate |= last

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            (self._folder / "error").write_text(f"the loss is NaN by step {state.global_step}; lower the learning rate")
            sys.exit(1)
        if "eval_loss" in logs and state.is_world_process_zero:
            print(f"step {state.global_step} of {state.max_steps}: validation loss {logs['eval_loss']:.4f}", flush=True)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        torch.distributed.barrier()
        self._saved = time.monotonic()
        if state.is_world_process_zero:
            mark_whole(self._folder / f"checkpoint-{state.global_step}")
            for step, path in whole_checkpoints(self._folder.parent).items():
                if path.parent == self._folder and step not in (state.global_step, self._branch_point):
                    unmark(path)
                    shutil.rmtree(path)


def arguments(folder: Path, train: TrainConfig, seed: int, processes: int) -> Any:
    """Return the TrainingArguments for one of this many processes."""
    if train.batch_size % processes:
        (folder / "error").write_text(f"train.batch_size must be a multiple of the {processes} GPUs")
        sys.exit(1)
    per_process = train.batch_size // processes
    at_once = max(size for size in range(1, train.micro_batch_size + 1) if per_process % size == 0)
    return TrainingArguments(
        output_dir=str(folder),
        max_steps=train.steps,
        per_device_train_batch_size=at_once,
        per_device_eval_batch_size=1,  # A larger last batch would be padded with repeats, which distort the loss.
        gradient_accumulation_steps=per_process // at_once,
        train_sampling_strategy="sequential",
        learning_rate=train.learning_rate,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": train.final_rate_share},
        warmup_steps=round(train.warmup_share * train.steps),
        weight_decay=train.weight_decay,
        adam_beta2=train.adam_beta2,
        bf16=train.precision == "bf16",
        use_cpu=not torch.cuda.is_available(),
        seed=seed,
        logging_steps=max(1, train.steps // _LOG_POINTS),
        logging_nan_inf_filter=False,  # The filter would log an earlier loss in place of NaN.
        eval_strategy="steps",
        eval_steps=math.ceil(train.steps / _VALIDATION_POINTS),
        prediction_loss_only=True,
        save_strategy="no",
        ddp_find_unused_parameters=False,
        # Workers hide the latency of reading each document from the shared disk.
        dataloader_num_workers=2 if torch.cuda.is_available() else 0,
        dataloader_pin_memory=torch.cuda.is_available(),
        disable_tqdm=True,
        report_to="none",
    )


def main(run_dir: str, attempt_dir: str, arm: str, seed: str, start: str, init_method: str) -> None:
    run, folder, training = AblationFolder(Path(run_dir)), Path(attempt_dir), Training(arm, int(seed))
    config, processes = run.config, int(os.environ["WORLD_SIZE"])
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, init_method, world_size=processes, rank=int(os.environ["RANK"]))

    # The default, forkserver, would copy the whole memory-mapped corpus into every worker of the data loader.
    multiprocessing.set_start_method("fork", force=True)
    set_seed(training.seed)
    settings = json.loads(run.settings.models["model.name"].path.read_bytes()) | config.model.overrides
    if "num_hidden_layers" in config.model.overrides and "layer_types" not in config.model.overrides:
        settings.pop("layer_types", None)
    architecture = AutoConfig.for_model(**settings | {"use_cache": False})
    trainer = Trainer(
        AutoModelForCausalLM.from_config(architecture, dtype=torch.float32),
        arguments(folder, config.train, training.seed, processes),
        data_collator=torch.utils.data.default_collate,
        train_dataset=training_data(run, training),
        eval_dataset=validation_data(run, arm),
        callbacks=[Checkpoints(folder, config.train, config.branch_point(arm))],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=start or None)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
