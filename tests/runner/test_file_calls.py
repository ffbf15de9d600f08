"""What a look at a run, and one task, cost the file system must not grow faster than what they read."""

import shutil
import threading

import kletter_hpc
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.runner.tasks import do_task
from kletter_hpc.runner.upkeep import update
from kletter_hpc.store.attempts import Attempt, Place
from tests.doubles.file_calls import file_calls
from tests.doubles.text import documents

# These read every shard, and so make a few calls for each.
READ_ALL = {"pilot", "plan", "select", "report"}


def calls_of_tasks(project):
    """Return the calls of one task of each stage, done as a job does it, and those of the follow-up before it."""
    tasks, followups = {}, {}
    project.run(until="index")
    for name in Goal().names("run")[2:]:
        with file_calls(project.out) as calls:
            work = update(folder_at(project.out), Goal())
        if name != work.stage.name:
            continue
        followups[name] = len(calls)
        for task in work.tasks:
            with file_calls(project.out) as calls:
                run = folder_at(project.out)
                with work.stage.worker(run) as worker:
                    do_task(Attempt(run, name, task, Place(), threading.Event()), worker, name)
            tasks[name] = len(calls)
    return tasks, followups


def test_file_calls_grow_only_with_the_shards_that_are_read(scored):
    scored.set(select={"formats": ["jsonl"]}, quality={"features": "paper"})
    found = []
    for shard_tokens in (6000, 1000):
        shutil.rmtree(scored.out, ignore_errors=True)
        tasks, followups = calls_of_tasks(scored.set(translate={"shard_tokens": shard_tokens}))
        with file_calls(scored.out) as status_calls:
            status = scored.status()
        assert status.complete
        found.append((status.stages["translate"]["done"], tasks, followups, len(status_calls)))

    (few, few_tasks, few_followups, few_status), (many, tasks, followups, status) = found
    added = many - few
    assert added >= 20 and len(tasks) == 9
    for name, calls in tasks.items():
        # A heartbeat costs a few calls each second, so a task on a busy machine makes some more.
        assert calls - few_tasks[name] <= (7 * added if name in READ_ALL else added - 1), name
        assert followups[name] - few_followups[name] <= added, name
    assert status - few_status <= 4 * added  # That is one call for each shard in each of four stages.


def test_earlier_attempts_cost_status_nothing_once_their_task_is_done(project, endpoint):
    project.write(documents(20))
    endpoint.behaviour = lambda call: 401
    for _ in range(3):
        assert project.cli("run").returncode == 1
    endpoint.behaviour = lambda call: None
    project.run()
    with file_calls(project.out / "attempts" / "translate") as calls:
        assert kletter_hpc.usage(project.config).by["stage"]["translate"].attempts == 4
    assert len(calls) == 2
