"""Turning a model's name into a pinned local folder, so that tasks need no network."""

import hashlib
import json
import os
from pathlib import Path

from pydantic import BaseModel

from kletter_hpc.common.errors import KletterError

_VOCABULARIES = ("tokenizer.json", "source.spm", "spiece.model")
_SMALL_FILES = ["*.json", "*.jinja", "*.spm", "*.model", "*.txt", "*.py"]
_OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*", "metal/*"]
_SAMPLE_BYTES = 1 << 16


class Model(BaseModel):
    """A model, tokenizer or single file that has been resolved to a local path."""

    name: str
    """The Hub name or the path, as the config gives it."""
    revision: str | None
    """The revision that the config asks for, if any."""
    commit: str | None
    """The Hub commit, or None for a local folder."""
    path: Path
    digest: str
    """A short hash of the weights, the vocabulary or the file, which shows whether it has changed."""


def resolve(
    name: str, base: Path, *, weights: bool = False, revision: str | None = None, pinned: Model | None = None
) -> Model:
    """Find or download a tokenizer or, with `weights`, a whole model.

    `pinned` is an earlier result, whose commit is kept if the name and the revision are still the same.
    """
    path, commit = base / os.path.expanduser(name), None
    if not path.is_dir():
        if name.startswith(("/", ".", "~")):
            raise KletterError(f"there is no model folder {path}")
        if pinned and pinned.commit and (pinned.name, pinned.revision) == (name, revision):
            path = pinned.path if _is_whole(pinned.path, weights) else _download(name, pinned.commit, weights)
        else:
            path = _download(name, revision, weights)
        commit = path.name
    digest = _weights_digest(path) if weights else _vocabulary_digest(name, path)
    return Model(name=name, revision=revision, commit=commit, path=path.absolute(), digest=digest)


def find_again(tokenizer: Model, base: Path) -> Model:
    """Return a pinned tokenizer, which may have been moved with its project or purged from the Hub's cache."""
    if not tokenizer.commit and tokenizer.path.is_dir():
        return tokenizer
    try:
        found = resolve(tokenizer.name, base, revision=tokenizer.revision, pinned=tokenizer)
    except KletterError as error:
        raise KletterError(
            f"the run counts its tokens with its first tokenizer, so it still needs it: {error}"
        ) from None
    if found.digest != tokenizer.digest:
        raise KletterError(f"{found.path} is not the tokenizer in which the run has counted its tokens")
    return found


def resolve_file(name: str, base: Path, pinned: Model | None = None) -> Model:
    """Find a local file, or download one that is named `owner/repository/file` from the Hub."""
    from huggingface_hub import errors, hf_hub_download

    path, commit = base / os.path.expanduser(name), None
    if not path.is_file():
        if name.startswith(("/", ".", "~")) or name.count("/") < 2:
            raise KletterError(f"there is no file {path}; name a file on the Hub as owner/repository/file")
        owner, repository, file = name.split("/", 2)
        revision = pinned.commit if pinned and pinned.name == name else None
        try:
            path = Path(hf_hub_download(f"{owner}/{repository}", file, revision=revision))
        except (errors.HfHubHTTPError, OSError, ValueError) as error:
            raise KletterError(explain_download(f"{owner}/{repository}", error)) from None
        commit = path.parents[file.count("/")].name
    return Model(name=name, revision=None, commit=commit, path=path.absolute(), digest=sample_digest([path]))


def resolve_checkpoint(name: str, base: Path, pinned: Model | None = None) -> Model:
    """Find or download a COMET checkpoint: a file, or a folder or Hub repository with checkpoints/model.ckpt."""
    path = base / os.path.expanduser(name)
    if path.exists() or name.startswith(("/", ".", "~")) or name.count("/") != 1:
        return resolve_file(str(path / "checkpoints" / "model.ckpt" if path.is_dir() else path), base)
    model = resolve_file(f"{name}/checkpoints/model.ckpt", base, pinned)
    resolve_file(f"{name}/hparams.yaml", base, model.model_copy(update={"name": f"{name}/hparams.yaml"}))
    return model


def _download(name: str, revision: str | None, weights: bool) -> Path:
    from huggingface_hub import errors, snapshot_download

    def fetch(*patterns: str) -> Path:
        allowed = [*_SMALL_FILES, *patterns]
        return Path(snapshot_download(name, revision=revision, allow_patterns=allowed, ignore_patterns=_OTHER_FORMATS))

    try:
        if not weights:
            return fetch()
        path = fetch("*.safetensors")
        return path if any(path.glob("*.safetensors")) else fetch("pytorch_model*.bin")
    except (errors.HfHubHTTPError, OSError, ValueError) as error:
        raise KletterError(explain_download(name, error)) from None


def explain_download(name: str, error: Exception) -> str:
    """Return a message that tells the user why a download failed and what to do."""
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        return f"{name} is gated: accept its licence at https://huggingface.co/{name}, then run `hf auth login`"
    cause = " ".join(str(error).split())[:200]
    return f"'{name}' is not a local path and could not be downloaded from the Hub ({cause}); check the name"


def _vocabulary_digest(name: str, folder: Path) -> str:
    for file in _VOCABULARIES:
        if (folder / file).exists():
            return hashlib.sha256((folder / file).read_bytes()).hexdigest()[:16]
    raise KletterError(f"'{name}' has no tokenizer: none of {', '.join(_VOCABULARIES)} is in {folder}")


def _is_whole(folder: Path, weights: bool) -> bool:
    """Return whether a downloaded folder still has its files. Scratch file systems purge old ones."""
    return any(folder.glob("*")) and all(map(Path.exists, folder.iterdir())) and not (weights and _lacking(folder))


def _lacking(folder: Path) -> list[str]:
    """Return the names of the weight files that are missing or are only Git LFS pointers."""
    index = folder / "model.safetensors.index.json"
    names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()

    def is_there(path: Path) -> bool:
        return path.exists() and not (path.stat().st_size < 200 and path.read_bytes().startswith(b"version https://"))

    return sorted(
        name for name in names | {p.name for p in folder.glob("*.safetensors")} if not is_there(folder / name)
    )


def _weights_digest(folder: Path) -> str:
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    if not weights:
        raise KletterError(f"{folder} holds no model weights (*.safetensors or *.bin)")
    if lacking := _lacking(folder):
        raise KletterError(f"{folder} lacks {len(lacking)} weight files, such as {lacking[0]}; download it again")
    templates = ("config.json", "tokenizer_config.json", "chat_template.jinja")
    return sample_digest([*weights, *(folder / name for name in templates if (folder / name).exists())])


def sample_digest(paths: list[Path]) -> str:
    """Tell models apart without reading hundreds of gigabytes: hash eight samples of each file."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{path.name}:{size}".encode())
        with path.open("rb", buffering=0) as file:
            for step in range(8):
                file.seek(max(0, size - _SAMPLE_BYTES) * step // 7)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
