"""The settings under which the real vLLM runs here."""

import contextlib

import psutil
import tomli_w

from tests.support import ROOT, SMOLLM, require_extra

# A model this small cannot translate, but it can repeat the examples of its prompt.
GERMAN = {
    "Good morning, my friend.": "Guten Morgen, mein Freund.",
    "The house is small.": "Das Haus ist klein.",
    "The garden is large.": "Der Garten ist groß.",
    "Thank you very much.": "Vielen Dank.",
}
SENTENCES = list(GERMAN)


def use_vllm(project):
    require_extra("vllm", "vllm")
    project.env |= {
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # Engines of tests that run side by side would share the first core.
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "PYTHONPATH": str(ROOT),
    }
    args = {
        "worker_cls": "tests.doubles.vllm_cpu_worker.Worker",
        # On a CPU, vLLM would replace the name "uni" by an executor with a further process, which is slow to start.
        "distributed_executor_backend": "vllm.v1.executor.uniproc_executor.UniProcExecutor",
        "async_scheduling": False,
        "enable_prefix_caching": False,
        "dtype": "float32",
        "enforce_eager": True,
        "max_model_len": 512,
        "max_num_seqs": 2,
        "max_num_batched_tokens": 512,
        "kv_cache_memory_bytes": 1 << 28,
    }
    engine = {"kind": "vllm", "model": SMOLLM, "url": None, "tokenizer": None, "concurrency": None, "args": args}
    translate = {"chunk_tokens": 8, "context_tokens": 16, "beta": 32, "probes": SENTENCES[1:2]}
    turns = [turn for pair in GERMAN.items() for turn in (("user", f"In German: {pair[0]}"), ("assistant", pair[1]))]
    messages = [{"role": role, "content": content} for role, content in [*turns, ("user", "In German: {{ text }}")]]
    (project.folder / "examples.toml").write_text(tomli_w.dumps({"messages": messages}))
    return project.set(engine=engine, translate=translate | {"prompt": "examples.toml"})


def engine_cores(pid):
    with contextlib.suppress(psutil.Error):
        return [child for child in psutil.Process(pid).children(recursive=True) if "EngineCor" in child.name()]
    return []


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
