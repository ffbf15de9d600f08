"""The stages train and anneal: one task runs torchrun for one arm and seed."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from kletter_hpc.common.errors import KletterError, PermanentError
from kletter_hpc.common.parallel import cores
from kletter_hpc.experiments.ablate.checkpoints import whole_checkpoints
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.processes import started, visible_gpus
from kletter_hpc.experiments.ablate.records import Trained, Training
from kletter_hpc.experiments.ablate.stages import ANNEAL, TRAIN, read_trained
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt, Place, read_heartbeats
from kletter_hpc.store.commit import StoredFile, commit, seal

_WEIGHTS = ("config.json", "*.safetensors", "*.safetensors.index.json")
# A heartbeat can look old for a minute or so through a network file system's caches.
_FIRST_NODE_SECONDS = 300


class Launch(BaseModel):
    """The torchrun settings that the first node of a training passes to the others."""

    arguments: list[str]
    nodes: int
    processes: int
    host: str
    port: int


def train(run: AblationFolder, attempt: Attempt) -> None:
    stage = next(stage for stage in (TRAIN, ANNEAL) if stage.name == attempt.stage)
    training, config, beat = Training.of(stage.label(run, attempt.task)), run.config, attempt.beat
    saved, steps = whole_checkpoints(attempt.folder.parent), config.train.steps
    first = max(saved, default=config.first_step(training.arm))
    beat.units, beat.units_done = steps, first
    attempt.folder.mkdir(parents=True)
    if first < steps:
        _run_trainer(run, attempt, training, saved.get(first) or _branch_point(run, training), first)
        saved = whole_checkpoints(attempt.folder.parent)

    stored = _keep(attempt, [path for pattern in _WEIGHTS for path in saved[steps].glob(pattern)], "model")
    if branch_point := config.branch_point(training.arm):
        stored += _keep(attempt, list(saved[branch_point].iterdir()), "branch")
    history = json.loads((saved[steps] / "trainer_state.json").read_bytes())["log_history"]
    training_loss, validation_loss = (
        list(
            {
                each["step"]: each[key]
                for each in history
                if key in each and each["step"] > config.first_step(training.arm)
            }.items()
        )
        for key in ("loss", "eval_loss")
    )
    commit(
        attempt, Trained(attempt=attempt.id, files=stored, training_loss=training_loss, validation_loss=validation_loss)
    )
    for path in attempt.folder.glob("checkpoint-*"):
        shutil.rmtree(path, ignore_errors=True)


def _branch_point(run: AblationFolder, training: Training) -> Path | None:
    """Return the checkpoint from which an annealing arm starts, or None for any other arm."""
    parent = run.config.arms[training.arm].branch_from
    return (
        read_trained(run, Training(parent, training.seed)).file(run, "branch/optimizer.pt").parent if parent else None
    )


def _keep(attempt: Attempt, paths: list[Path], name: str) -> list[StoredFile]:
    for path in paths:
        files.link(path, attempt.folder / name / path.name)
    return [seal(attempt.run, attempt.folder / name / path.name) for path in paths]


def _run_trainer(run: AblationFolder, attempt: Attempt, training: Training, start: Path | None, first: int) -> None:
    beat, folder = attempt.beat, attempt.folder
    gpus = visible_gpus()
    if beat.place.gpus and not gpus and Path("/dev/nvidiactl").exists():
        raise KletterError("this job has GPUs, but torch sees none; check its build against the node's driver")
    beat.place.gpus = beat.place.gpus or gpus
    launch = Launch(
        arguments=[str(each) for each in (attempt.run.path, folder, *training, start or "")],
        nodes=beat.place.nodes,
        processes=gpus or 1,
        host=socket.gethostname(),
        port=_free_port(),
    )
    files.replace(folder / "launch.json", launch.model_dump_json().encode())
    with _torchrun(run, launch, 0) as process:
        beat.ready = last_saved = time.time()
        while True:
            ended = process.poll() is not None or (folder / "failed").exists()
            if (step := max(whole_checkpoints(folder.parent), default=first)) > beat.units_done:
                beat.units_done, beat.new_units, last_saved = step, step - first, time.time()
                beat.progressed = True
            beat.unsaved_seconds = time.time() - last_saved
            if ended:
                break
            if attempt.stopping or attempt.task_committed:
                (folder / "stop").touch()
            time.sleep(0.5)
    if beat.units_done < beat.units:
        attempt.check_stop()
        if (folder / "error").exists():
            raise PermanentError((folder / "error").read_text())
        raise KletterError(f"the training failed after step {beat.units_done}; its own error is further up")


def assist(stage: str, run: AblationFolder, task: str, place: Place, rank: int) -> None:
    """Train on a further node by following the first node's attempt, which alone decides how the job ends."""
    began = time.time()

    def attempt_folder() -> Path | None:
        """Return the folder of the first node's attempt, or None once that attempt is over."""
        beats = read_heartbeats(run, stage, {task})
        leader = next((b for b in beats if (b.place.job, b.place.restart) == (place.job, place.restart)), None)
        silence = time.time() - (leader.updated if leader else began)
        if silence > _FIRST_NODE_SECONDS or (leader and leader.outcome != "running"):
            return None
        return run.work(stage) / task / (leader.attempt if leader else "not begun")

    while (folder := attempt_folder()) and "launch.json" not in files.names(folder):
        time.sleep(0.5)
    if folder:
        with _torchrun(run, Launch.model_validate_json((folder / "launch.json").read_bytes()), rank) as process:
            while process.poll() is None and attempt_folder():
                time.sleep(1)
            if process.returncode:
                (folder / "failed").touch()  # Otherwise the other nodes would wait until NCCL's time-out.


@contextmanager
def _torchrun(run: AblationFolder, launch: Launch, rank: int) -> Iterator[subprocess.Popen[bytes]]:
    env = {"OMP_NUM_THREADS": str(max(1, cores() // launch.processes))}
    with tempfile.TemporaryDirectory() as scratch:
        if launch.nodes > 1:
            rendezvous, init = (
                [f"--node-rank={rank}", f"--master-addr={launch.host}", f"--master-port={launch.port}"],
                "env://",
            )
        else:  # One node uses files and loopback, so that no port is open to the network.
            rendezvous = [
                "--rdzv-backend=c10d",
                "--rdzv-conf=store_type=file",
                f"--rdzv-endpoint={scratch}/agent",
                "--local-addr=127.0.0.1",
            ]
            init = f"file://{scratch}/workers"
            env |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        size = [f"--nnodes={launch.nodes}", f"--nproc-per-node={launch.processes}", f"--log-dir={scratch}"]
        trainer = ["-m", "kletter_hpc.experiments.ablate.trainer", *launch.arguments, init]
        with started(["torch.distributed.run", *size, *rendezvous, *trainer], env, run.config.folder) as process:
            yield process


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
