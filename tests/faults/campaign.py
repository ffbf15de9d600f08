"""A seeded fault campaign over every stage of a run and of its redo: `python -m tests.faults.campaign [SEED] [STRIDE]`.

The run filters, deduplicates and samples its input. Once it is translated, it grows: it takes in a new file and a
larger sample, and goes on with another model.

Each stage is killed, and given a full or read-only disk, at every STRIDE-th of its changes to the file system. Then
whole runs are killed at random moments, with journals torn and the folder moved in between. After each fault all
that stands under a final name must be the undisturbed run's, and a rerun must give all of that.
"""

import asyncio
import errno
import hashlib
import logging
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import zlib
from collections import Counter
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.common import hub
from kletter_hpc.runner.goal import Goal
from kletter_hpc.stages.quality.scan import Scan
from kletter_hpc.text.langid import load_identifier
from kletter_hpc.text.languages import language
from kletter_hpc.text.tokens import load_tokenizer
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import documents, english, german
from tests.support import SMOLLM, Project, jsonl

STEPS = [("run", name) for name in Goal("translate").names("run")]
STEPS += [("grow", name) for name in Goal().names("run") if name not in ("topics", "teacher")]
STEPS += [("redo", name) for name in Goal("merge").names("redo") if name != "compare"]
CHANGES = {"os.link", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "fsync"}
KILLED, STOPPED = -signal.SIGKILL, 3
FORK = multiprocessing.get_context("fork")


async def behaviour(call):
    await asyncio.sleep(0.02)
    if "poison" in call.text and call.body["model"] != "big":
        return ""
    words = german(call.text).split(" ")
    percent = 100 - zlib.crc32(call.text.encode()) % 20 * (call.body["model"] != "big")
    return " ".join(words[: len(words) * percent // 100]) + " auch" * (zlib.crc32(call.context.encode()) % 3)


def serve(ports):
    endpoint = Endpoint(behaviour)
    ports.put(endpoint.port)
    while not threading.Event().wait(1):
        endpoint.calls.clear()


def make_project(folder, port, seed):
    tokenizer = hub.resolve(SMOLLM, folder).path
    project = Project(folder, f"http://127.0.0.1:{port}/v1", tokenizer)
    docs = [doc | {"id": i % 7, "cluster_id": i % 3} for i, doc in enumerate(documents(130, 30, seed))]
    docs[5:130:50] = [{"text": english(500, seed + i), "cluster_id": 0} for i in range(3)]
    project.write([*docs[:60], b"bad", {"text": "This holds the poison.", "cluster_id": 0}, *docs[60:100], *docs[:9]])
    (folder / "more.jsonl").write_bytes(jsonl([*docs[90:], {"text": "This is left out.", "cluster_id": 9}]))
    project.set(input={"where": {"cluster_id": {"max": 2}}, "deduplicate": True, "sample": 0.6, "max_tokens": 4000})
    project.set(translate={"chunk_tokens": 100, "shard_tokens": 5000}, checks={"tolerate": ["omission"]})
    project.set(select={}, redo={"share": 0.3, "engine": {"model": "big"}}, engine={"concurrency": 16})
    teacher.install(project).set(quality={"features": "paper"})  # the quickest to train
    shutil.copy(project.config, folder / "first.toml")
    project.set(input={"paths": ["data", "more.jsonl"], "sample": None, "max_tokens": None}, engine={"model": "next"})
    # Loaded once, since every attempt is a fork of this process.
    load_tokenizer(tokenizer).end_of_text(None), load_identifier(None), language("de"), language("en"), Scan(["a"])
    for module in ("quality.score", "quality.proxy_task", "release.report", "release.export", "translate.worker"):
        import_module(f"kletter_hpc.stages.{module}")
    import_module("catboost"), import_module("kletter_hpc.api.experiments")
    return project


def at_change(number, folder, error):
    """Die at that change below the folder or, with an error, fail it and all later ones."""
    changes, fsync = count(1), os.fsync

    def hook(event, arguments):
        is_change = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and (event == "fsync" or str(folder) in str(arguments[:2])) and next(changes) >= number:
            if not error:
                os.kill(os.getpid(), signal.SIGKILL)
            if error == errno.EROFS or event not in ("os.remove", "os.rmdir"):
                raise OSError(error, os.strerror(error))

    os.fsync = lambda descriptor: (sys.audit("fsync"), fsync(descriptor))
    sys.addaudithook(hook)


def after(seconds):
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()


def attempt(config, step, fault=lambda: None):
    """The exit status of a fork that does this step, and verifies its folder once that has shards."""

    def work():
        logging.getLogger("kletter_hpc").addHandler(logging.NullHandler())
        fault()
        try:
            if step[0] == "redo":
                kletter_hpc.redo(config, until=step[1])
            else:
                file = config if step[0] == "grow" else config.with_name("first.toml")
                kletter_hpc.run(file, until=step[1], accept_changes=step[0] == "grow")
        except KletterError, OSError:
            os._exit(STOPPED)
        if step[1] not in Goal("index").names("run") and step != ("redo", "translate"):
            result = kletter_hpc.verify(config.with_name("out-redo" if step[0] == "redo" else "out"))
            assert result.ok, result.problems
        os._exit(0)

    (process := FORK.Process(target=work)).start()
    process.join(300)
    return process.exitcode


def published(folder):
    paths = (
        path for name in ("translated", "rejected", "scores", "splits") for path in folder.glob(f"out*/{name}/**/*")
    )
    whole = (path for path in paths if path.is_file() and path.name != "README.md" and path.name[0] != ".")
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in whole}


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    subprocess.run(["cp", "-a", source, target], check=True)


def at_each_change(project, scratch, rng, stride, counts):
    """Returns the undisturbed output."""
    folder = project.folder
    for step in STEPS:
        copy(folder, scratch / "before")
        assert attempt(project.config, step) == 0
        copy(folder, scratch / "after")
        right = published(folder)
        for error, spacing in ((None, stride), (errno.ENOSPC, 5 * stride), (errno.EROFS, 9 * stride)):
            for number in count(rng.randint(1, spacing), spacing):
                copy(scratch / "before", folder)
                status = attempt(project.config, step, partial(at_change, number, folder, error))
                assert status in (0, STOPPED if error else KILLED), (step, number, status)
                assert published(folder).items() <= right.items(), (step, number)
                assert (status == 0 or attempt(project.config, step) == 0) and published(folder) == right, (
                    step,
                    number,
                )
                if status == 0:
                    break
                counts[os.strerror(error) if error else "kills at a change of the file system"] += 1
                counts[f"  in {' '.join(step)}"] += not error
        copy(scratch / "after", folder)
    return right


def at_random_moments(project, scratch, rng, kills, right, counts):
    while counts["kills at a random moment"] < kills:
        folder = scratch / "moving"
        copy(project.folder, folder)
        for name in ("out", "out-redo"):
            shutil.rmtree(folder / name)
        for step in (("run", "translate"), ("grow", "report"), ("redo", "merge")):
            longest = 0.5
            while status := attempt(folder / "run.toml", step, partial(after, rng.uniform(0, longest))):
                assert status == KILLED and published(folder).items() <= right.items(), (step, status)
                counts["kills at a random moment"] += 1
                longest *= 1 + 8 / kills + 0.02
                if (journals := sorted(folder.glob("out*/work/*/*/*/journal"))) and rng.random() < 0.5:
                    content = bytearray((journal := rng.choice(journals)).read_bytes() + b"x")
                    content[rng.randrange(len(content))] ^= 4
                    journal.write_bytes(content[: rng.randint(len(content) // 2, len(content))])
                    counts["journals torn and corrupted"] += 1
                if rng.random() < 0.2:
                    folder = folder.rename(scratch / f"moved {rng.random()}")
                    counts["moves of the folder"] += 1
        assert published(folder) == right
        shutil.rmtree(folder)


def main(seed="0", stride="1"):
    ports, rng, counts = FORK.SimpleQueue(), random.Random(seed), Counter()
    (server := FORK.Process(target=serve, args=(ports,), daemon=True)).start()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        project = make_project(scratch / "project", ports.get(), int(seed))
        right = at_each_change(project, scratch, rng, int(stride), counts)
        at_random_moments(project, scratch, rng, 400 // int(stride), right, counts)
    server.kill()
    print(*(f"{name:45}{number:6}" for name, number in counts.items()), sep="\n")
    print(f"all {len(right)} output files were the undisturbed run's, byte for byte")


if __name__ == "__main__":
    main(*sys.argv[1:])
