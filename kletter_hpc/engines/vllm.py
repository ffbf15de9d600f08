"""vLLM's AsyncLLM in this process, with token ids in and out."""

import contextlib
import json
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config.engine import EngineConfig
from kletter_hpc.engines.base import EngineError, EngineSetup, Message, Reply, Request, RequestError
from kletter_hpc.engines.chat import ChatEncoder
from kletter_hpc.text.tokens import load_tokenizer

_NO_TELEMETRY = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_DEFAULTS = {
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_ENGINE_READY_TIMEOUT_S": "3600",
    "VLLM_HOST_IP": "127.0.0.1",  # An engine never spans several nodes.
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "GLOO_SOCKET_IFNAME": "lo",
}
# AsyncLLM's batch limits are sized for a small GPU, so both are always passed.
_DEFAULT_ARGS = {
    "max_num_seqs": 256,
    "max_num_batched_tokens": 8192,
    "generation_config": "vllm",
    "scheduling_policy": "priority",
}
# These arguments change the model's output. All others are layout, and may change during a run.
_PRECISION = ("dtype", "quantization", "kv_cache_dtype", "mamba_ssm_cache_dtype", "hf_overrides")
_CACHES = (
    "VLLM_CACHE_ROOT",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "DG_JIT_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)
# These ports lie below the range that Linux hands out by itself.
_FIRST_PORT, _PORTS_PER_GPU = 20_000, 200
_STREAM_TOKENS = 128
_WATCH_TOKENS = 768
_DIED = "the vLLM engine died; its own error is further up in this log. Run or submit again to resume"


class VllmConfig(EngineConfig):
    extra = ("vllm", "vllm")

    @property
    def vllm_args(self) -> dict[str, Any]:
        return _DEFAULT_ARGS | self.args

    @property
    def slots(self) -> int:
        running = self.vllm_args["max_num_seqs"] * self.args.get("data_parallel_size", 1)
        return self.concurrency or running + -(-running // 10)

    @property
    def gpus(self) -> int:
        return math.prod(self.args.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "data", "pipeline"))

    @property
    def output_args(self) -> dict[str, Any]:
        return {key: value for key, value in self.args.items() if key in _PRECISION}

    def context_length(self, setup: EngineSetup) -> int | None:
        model = json.loads((setup.model.path / "config.json").read_bytes())
        length = self.args.get("max_model_len") or model.get("text_config", model).get("max_position_embeddings")
        return length if isinstance(length, int) and length > 0 else None

    def check(self, setup: EngineSetup, thorough: bool) -> list[str]:
        if thorough:
            configure(self, setup)
        return kernel_warnings()

    def isolate(self, first_gpu: int | None) -> Path:
        # Two engines on a node never hold the same GPU, so the first GPU's number tells them apart.
        engine_number = 16 + os.getpid() % 40 if first_gpu is None else first_gpu
        # The ranks of a data-parallel engine would all start from this port, and race each other for it.
        if self.args.get("data_parallel_size", 1) == 1:
            os.environ.setdefault("VLLM_PORT", str(_FIRST_PORT + _PORTS_PER_GPU * engine_number))

        scratch = Path(tempfile.gettempdir()) / f"kletter-{os.getuid()}"
        scratch.mkdir(mode=0o700, exist_ok=True)
        if scratch.lstat().st_uid != os.getuid():
            raise KletterError(f"{scratch} belongs to another user; export TMPDIR in slurm.setup")
        # Kernels are compiled for the batch limits too.
        caches = scratch / f"gpu{engine_number}-{fingerprint(self.model, self.args, version('vllm'))}"
        for name in _CACHES:
            os.environ.setdefault(name, str(caches / name.lower()))
        return caches

    def start(self, setup: EngineSetup) -> VllmEngine:
        return VllmEngine(self, setup)


def engine_args(config: VllmConfig, model: str, tokenizer: str) -> Any:
    """Set vLLM's environment variables, and return its AsyncEngineArgs once their values are checked."""
    os.environ.update(_DEFAULTS | dict(os.environ) | _NO_TELEMETRY)
    # FlashInfer builds kernels with the ninja of this environment, which a job has not activated.
    if (tools := os.path.dirname(sys.executable)) not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([tools, *os.get_exec_path()])
    from vllm import AsyncEngineArgs
    from vllm.config import CacheConfig, SchedulerConfig

    try:
        args = AsyncEngineArgs(model=model, tokenizer=tokenizer, **config.vllm_args)
        # AsyncEngineArgs checks only names. SchedulerConfig and CacheConfig check values, and need no GPU.
        limits = {"max_num_seqs": args.max_num_seqs, "max_num_batched_tokens": args.max_num_batched_tokens}
        SchedulerConfig(max_model_len=args.max_num_batched_tokens, is_encoder_decoder=False, **limits)
        cache = {key: getattr(args, key) for key in ("gpu_memory_utilization", "mamba_ssm_cache_dtype")}
        CacheConfig(cache_dtype=args.kv_cache_dtype, **cache)
        return args
    except (TypeError, ValueError) as error:
        raise EngineError(f"engine.args: vLLM refuses them ({' '.join(str(error).split())[:400]})") from None


def configure(config: VllmConfig, setup: EngineSetup) -> tuple[Any, ChatEncoder]:
    """Do everything that can go wrong before the weights are loaded, and return the arguments and the chat encoder."""
    tokenizer = setup.tokenizer
    args = engine_args(config, str(setup.model.path), str(tokenizer))
    from transformers import AutoTokenizer

    renderer = AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=args.trust_remote_code)
    start = [id for id in renderer.encode("a")[:1] if id == renderer.bos_token_id]
    chat = ChatEncoder(load_tokenizer(tokenizer), renderer.apply_chat_template, start)
    chat.encode([*setup.example] or [Message("user", "Hello.")])
    return args, chat


def kernel_warnings() -> list[str]:
    """Return a warning if FlashInfer's precompiled kernels are missing or belong to another version."""
    with contextlib.suppress(PackageNotFoundError):
        if version("flashinfer-cubin").partition("+")[0] == version("flashinfer-python").partition("+")[0]:
            return []
    return ["vLLM's FlashInfer kernels are missing or stale, which slows offline nodes; run `vllm download-kernels`"]


class VllmEngine:
    def __init__(self, config: VllmConfig, setup: EngineSetup) -> None:
        args, self._chat = configure(config, setup)
        from vllm.v1.engine.async_llm import AsyncLLM

        from kletter_hpc.engines.reaper import Reaper

        self._tokenizer = load_tokenizer(setup.tokenizer)
        self._sampling = setup.sampling.model_dump(exclude={"temperature", "retry_temperature", "stop"})
        self._timeout = config.timeout
        self._ids = count()
        self._in_flight = 0
        self._last_token = time.monotonic()
        self._reaper = Reaper()
        try:
            with _usr2_blocked():
                self._llm = AsyncLLM.from_engine_args(args)
        except BaseException as error:
            self._reaper.reap()
            if not isinstance(error, Exception):
                raise
            raise EngineError(f"vLLM did not start: {error}") from None

    async def generate(self, request: Request) -> Reply:
        from vllm.exceptions import VLLMClientError
        from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

        if not self._in_flight:
            self._last_token = time.monotonic()
        self._in_flight += 1
        try:
            return await self._generate(request)
        except EngineDeadError:
            raise EngineError(_DIED) from None
        except VLLMClientError as error:
            raise RequestError(f"vLLM refused the request: {error}", refused=True) from None
        except EngineGenerateError as error:
            raise RequestError(f"vLLM failed on the request: {error.__cause__!r}") from None
        finally:
            self._in_flight -= 1

    async def _generate(self, request: Request) -> Reply:
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind

        params = SamplingParams(
            **self._sampling,
            temperature=request.temperature,
            max_tokens=request.max_tokens,
            min_p=0.0,
            stop=list(request.stop),
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            output_kind=RequestOutputKind.DELTA,
            stream_interval=_STREAM_TOKENS,
            skip_clone=True,
        )
        prompt = tokens_input(self._chat.encode(request.messages))
        urgent = request.urgent and self._llm.vllm_config.scheduler_config.policy == "priority"
        ids: list[int] = []
        finish = stopped_at = None
        outputs = self._llm.generate(prompt, params, str(next(self._ids)), priority=-int(urgent))
        async with contextlib.aclosing(outputs):  # Closing the generator aborts the request.
            async for output in outputs:
                self._last_token = time.monotonic()
                ids += output.outputs[0].token_ids
                finish, stopped_at = output.outputs[0].finish_reason, output.outputs[0].stop_reason
                if request.on_tokens:
                    request.on_tokens(len(ids))
                watched = not finish and len(ids) >= _STREAM_TOKENS
                if watched and request.is_looping and request.is_looping(self._decode(ids[-_WATCH_TOKENS:])):
                    finish = "repetition"
                    break
        if isinstance(stopped_at, str):
            return Reply(self._decode(ids).partition(stopped_at)[0], "stop", len(ids))
        # The last token of a finished text is its end mark.
        return Reply(self._decode(ids[:-1] if finish == "stop" else ids), str(finish), len(ids))

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, keep_control=True)  # Control tokens are kept so that leaked reasoning shows.

    def check_health(self) -> None:
        if self._llm.errored:
            raise EngineError(_DIED)
        # vLLM's own health check passes while its core hangs.
        if self._in_flight and time.monotonic() - self._last_token > self._timeout:
            raise EngineError(f"the vLLM engine stalled: no output for {self._timeout:g} s (engine.timeout)")

    async def close(self) -> None:
        try:
            self._llm.shutdown(timeout=1)  # SLURM's KillWait may be short.
        finally:
            self._reaper.reap()


@contextlib.contextmanager
def _usr2_blocked() -> Iterator[None]:
    """Block SIGUSR2, so that child processes inherit the block and survive SLURM's time-limit warning."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
