"""Keeping the engines that share a node out of each other's ports and compile caches."""

import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.stages.run import Frozen

_CACHES = (
    "VLLM_CACHE_ROOT",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "DG_JIT_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)
# Below the ports that Linux hands out by itself.
_FIRST_PORT, _PORTS_PER_GPU = 20_000, 200


def isolate_engine(frozen: Frozen, first_gpu: int | None) -> Path:
    """Two engines on a node never hold the same GPU, so the first names a share. Returns the folder of its caches."""
    engine = frozen.config.engine
    share = 16 + os.getpid() % 40 if first_gpu is None else first_gpu
    # The ranks of a data-parallel engine would all start from this port, and race each other for it.
    if engine.args.get("data_parallel_size", 1) == 1:
        os.environ.setdefault("VLLM_PORT", str(_FIRST_PORT + _PORTS_PER_GPU * share))

    own = Path(tempfile.gettempdir()) / f"kletter-{os.getuid()}"
    own.mkdir(mode=0o700, exist_ok=True)
    if own.lstat().st_uid != os.getuid():
        raise KletterError(f"{own} belongs to another user; export TMPDIR in slurm.setup")
    # Kernels are compiled for the batch limits too.
    local = own / f"gpu{share}-{fingerprint(engine.model, engine.args, version('vllm'))}"
    for name in _CACHES:
        os.environ.setdefault(name, str(local / name.lower()))
    return local
