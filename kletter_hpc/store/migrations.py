"""Opening folders of earlier formats. No other module knows about those.

Format 1 was written by the releases 0.1.0 and 0.2.0. Its files are never rewritten or renamed: records are upgraded
as they are read, and tasks keep the names that they had. Everything here works on the stored JSON, so that it does not
change with the types of later releases.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.store import files

FORMAT = 2

Json = dict[str, Any]
Namer = Callable[[str], str | None]
"""A function that returns the format 1 name of the task with a given label."""


def upgrade(record_type: str, fields: Json, path: Path) -> Json:
    """Return the fields of a format 1 record as format 2 has them."""
    if record_type == "ShardManifest":
        fields = _upgrade_shard(fields, path.parents[2])
    elif record_type == "Heartbeat":
        fields["permanent"] = fields["hopeless"]
        fields["progressed"] = fields["new_units"] > 0
    elif record_type in ("Plan", "PlanOutline"):  # One task planned all splits, and left out an empty validation set.
        fields["splits"].setdefault("validation", {"clusters": {}, "files": 0})
        fields["has_warnings"] = False
        for split in fields["splits"].values():
            split["documents"] = sum(share["documents"] for share in split["clusters"].values())
    return fields | {"format": FORMAT}


def _upgrade_shard(manifest: Json, folder: Path) -> Json:
    if not manifest.get("models"):  # The records of 0.1.0 do not name their model.
        # Once the run has gone on with another model, only its first recipe names the one that made this shard.
        recipes = _read(folder / "identity.json").get("recipes")
        model = (recipes[0] if recipes else _read(folder / "run.json").get("config", {}).get("engine", {})).get(
            "model", ""
        )
        manifest |= {"models": {model: manifest["translated"]}, "default_model": model}
    manifest.setdefault("splitters", ["blingfire"])
    rejects = (file for file in manifest["files"] if file["path"].endswith("/rejected.zst"))
    copies = [folder / name for file in rejects for name in (file["path"], file["published"]) if name]
    lines = next((read_lines(path) for path in copies if path.exists()), ())
    return manifest | {"rejected_source_tokens": sum(from_json(line)["source_token_count"] for line in lines)}


class TaskNames:
    """The names that tasks of format 1 keep, by the names that the stage graph derives for them.

    The pairs are collected while run.json still has format 1, and stored before it is rewritten.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / "task-names.json"
        self._kept: dict[str, str] = _read(self._path)
        self._namers = _namers(folder) if is_outdated(folder) else {}

    def name(self, stage: str, label: str, derived: str) -> str:
        if stage in self._namers and (earlier := self._namers[stage](label)):
            self._kept[f"{stage}/{derived}"] = earlier
        return self._kept.get(f"{stage}/{derived}", derived)

    def save(self) -> None:
        files.replace(self._path, to_json(self._kept))


def is_outdated(folder: Path) -> bool:
    """Return whether the folder's run.json has an earlier format."""
    return _read(folder / "run.json").get("format", FORMAT) < FORMAT


def _namers(folder: Path) -> dict[str, Namer]:
    settings = _read(folder / "run.json")
    kind = settings.get("kind", "run")
    if kind == "ablate":
        return _ablation_namers(settings) | _last_stage(folder, "results")
    if kind in ("tune", "cascade"):
        return _trial_namers(folder, settings)
    return _run_namers(folder, settings, "merge" if kind == "redo" else "translate")


def _run_namers(folder: Path, settings: Json, shard_stage: str) -> dict[str, Namer]:
    config, models = settings["config"], settings["models"]
    quality, select, shards = config["quality"], config["select"], _manifests(folder, shard_stage)
    namers: dict[str, Namer] = {}
    proxy = None
    if quality:
        teacher = quality["teacher"], models["quality.model"]["digest"], quality["documents"], quality["floor"]
        pilot = fingerprint(teacher, {shard: manifest["attempt"] for shard, manifest in shards.items()})
        size = min(quality["documents"], sum(manifest["translated"] for manifest in shards.values()))
        pilots = [f"{number:03d}-{pilot}" for number in range(min(len(shards), max(1, math.ceil(size / 50_000))))]
        proxy = fingerprint(pilots, quality["features"], models.get("checks.language_model", {}).get("digest"))
        namers |= {"pilot": _namer_with_suffix(pilot), "proxy": lambda _: proxy, "score": _namer_with_suffix(proxy)}
    if config["topics"]:
        namers["topics"] = lambda _: fingerprint(proxy, config["topics"]["prompt_tokens"])
    if select:
        tally = proxy, models["select.tokenizer"]["digest"], select["seed"]
        tallies = {shard: f"{shard}-{fingerprint(tally, manifest['attempt'])}" for shard, manifest in shards.items()}
        sizes = _only(select, "tokens", "validation_documents", "file_tokens")
        plan = fingerprint(tallies, list(_splits(select, quality).items()), sizes)
        namers |= {"tally": tallies.get, "plan": lambda _: plan}
        namers["shuffle"] = _namer_with_suffix(fingerprint(plan, select["source"]))
        namers["select"] = _namer_with_suffix(
            fingerprint(plan, select["source"], select["formats"], select["end_token"])
        )
    return namers


def _splits(select: Json, quality: Json | None) -> Json:
    everything = {"min_score": None, "keep_share": None, "tokens": None}
    if select["splits"] or not quality:
        return select["splits"] or {"unfiltered": everything}
    default_model = "wmt22-cometkiwi-da" if quality["teacher"] == "comet" else ""
    if "wmt22-cometkiwi-da" in (quality["model"] or default_model).lower():
        filtered = {f"min-{score:.2f}": everything | {"min_score": score} for score in (0.50, 0.55, 0.60)}
        return {"unfiltered": everything} | filtered
    return {"unfiltered": everything, "better-half": everything | {"keep_share": 0.5}}


def _trial_namers(folder: Path, settings: Json) -> dict[str, Namer]:
    config, quality = settings["config"], settings["config"]["quality"]
    index = fingerprint(list(settings["prepare_tasks"]), config["translate"]["shard_tokens"])
    sample = fingerprint(index, config["tune"]["tokens"])
    trials = {name: _trial_name(name, settings, sample) for name in settings["candidates"]}
    attempts = _manifests(folder, "trial")
    judged = {name: attempts[task]["attempt"] for name, task in trials.items() if task in attempts}
    judge = fingerprint(quality and (quality["teacher"], settings["models"]["quality.model"]["digest"]), judged)
    namers: dict[str, Namer] = {"sample": lambda _: sample, "trial": trials.get, "judge": lambda _: judge}
    return namers | _last_stage(folder, "choose") | _last_stage(folder, "cascade")


def _trial_name(name: str, settings: Json, sample: str) -> str | None:
    candidate, tune = settings["candidates"][name], settings["config"]["tune"]
    if isinstance(candidate, str):
        return None
    config, engine = candidate["config"], candidate["config"]["engine"]
    precision = ("dtype", "quantization", "kv_cache_dtype", "mamba_ssm_cache_dtype", "hf_overrides", "compute_type")
    args = {
        f"args.{key}": value for key, value in engine["args"].items() if engine["kind"] == "openai" or key in precision
    }
    tables = _only(config, "input", "translate", "sampling") | {
        "engine": _only(engine, "kind", "prefix", "model") | args
    }
    fixed = {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}
    fixed |= {key: f"files {model['digest']}" for key, model in candidate["models"].items()}
    fixed["translate.prompt"] = f"text {fingerprint(candidate['prompt'])}"
    fixed["the input files"] = fingerprint([], config["translate"]["shard_tokens"])
    for free in ("input.paths", "translate.max_attempts", "translate.probes", "checks.language_model"):
        fixed.pop(free, None)
    engines = [each["config"]["engine"] for each in settings["candidates"].values() if not isinstance(each, str)]
    shared = sample, tune["minutes"], tune["documents"], max(map(_gpus, engines))
    return f"{name}-{fingerprint(shared, fixed, _only(config, 'engine', 'checks'))}"


def _gpus(engine: Json) -> int:
    if engine["kind"] != "vllm":
        return int(engine["kind"] == "ctranslate2" and engine["args"].get("device") == "cuda")
    return math.prod(engine["args"].get(f"{kind}_parallel_size", 1) for kind in ("tensor", "data", "pipeline"))


def _ablation_namers(settings: Json) -> dict[str, Namer]:
    config, models, corpora = settings["config"], settings["models"], settings["corpora"]
    train, arms = config["train"], config["arms"]
    step_tokens = train["batch_size"] * train["sequence_length"]

    def data(arm: str) -> str:
        steps = train["tokens"] // step_tokens - (train["branch_step"] if arms[arm]["branch_from"] else 0)
        tokens = models["model.tokenizer"]["digest"], settings["end_token"], steps * step_tokens
        return fingerprint(corpora[arm]["digest"], tokens)

    def training(label: str) -> str:
        arm, _, seed = label.rpartition("-")
        parent = arms[arm]["branch_from"]
        free = ("seeds", "micro_batch_size", "nodes", "checkpoint_minutes", "validation_tokens", "branch_step")
        branch_point = train["branch_step"] if any(each["branch_from"] == arm for each in arms.values()) else None
        schedule = {key: value for key, value in train.items() if key not in free}, branch_point
        model = models["model.name"]["digest"], config["model"]["overrides"]
        return f"{label}-{fingerprint(data(arm), model, schedule, parent and training(f'{parent}-{seed}'))}"

    tokenized = {arm: fingerprint(data(arm), train["validation_tokens"]) for arm in arms}
    validation_arms: dict[object, str] = {}
    for arm, corpus in corpora.items():
        validation_arms.setdefault(tuple(corpus["validation"]) or corpus["digest"], arm)
    questions = _only(config["evaluate"], "tasks", "shots"), settings["tasks_digest"]
    evaluation = fingerprint(questions, {arm: tokenized[arm] for arm in validation_arms.values()})
    return {
        "tokenize": tokenized.get,
        "train": training,
        "anneal": training,
        "evaluate": lambda label: f"{training(label)}-{evaluation}",
    }


def _last_stage(folder: Path, stage: str) -> dict[str, Namer]:
    """Return a namer for a final stage's only task. Format 1 withdrew outdated ones, so a committed one is current."""
    committed = files.names(folder / "work" / stage, ".json")
    return {stage: lambda _: committed[0]} if committed else {}


def _namer_with_suffix(key: str) -> Namer:
    return lambda label: f"{label}-{key}"


def _only(table: Json, *keys: str) -> Json:
    return {key: table[key] for key in keys}


def _manifests(folder: Path, stage: str) -> Json:
    work = folder / "work" / stage
    manifests = {task: _read(work / f"{task}.json") for task in files.names(work, ".json")}
    return {task: manifest for task, manifest in manifests.items() if manifest}


def _read(path: Path) -> Json:
    """Return nothing for a missing or damaged file, which the readers of the current format then report."""
    try:
        return from_json(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
