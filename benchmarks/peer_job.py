"""The same job as a datatrove user would write it: chunks, the previous translation as context, and checkpoints.

Arguments: a folder with data/, the endpoint, the tokenizer's file, and the requests in flight.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from tokenizers import Tokenizer

CHUNK_TOKENS, CONTEXT_CHARACTERS = 2000, 1000
INSTRUCTION = "Translate the English text below into German. Reply with the translation alone.\n\n"


def chunks(text, tokenizer):
    lines, chunk, size = text.splitlines(keepends=True), "", 0
    for line, encoded in zip(lines, tokenizer.encode_batch_fast(lines), strict=True):
        if chunk.strip() and size + len(encoded) > CHUNK_TOKENS:
            yield chunk, size
            chunk, size = "", 0
        chunk, size = chunk + line, size + len(encoded)
    if chunk.strip():
        yield chunk, size


async def rollout(document, generate, tokenizer):
    pieces = []
    for chunk, size in chunks(document.text, tokenizer):
        context = f"The translation so far ends with:\n\n{pieces[-1][-CONTEXT_CHARACTERS:]}\n\n" if pieces else ""
        messages = [{"role": "user", "content": context + INSTRUCTION + chunk}]
        pieces.append((await generate({"messages": messages, "max_tokens": 2 * size + 128, "temperature": 0})).text)
    return "\n".join(pieces)


def main(folder, url, tokenizer, concurrency):
    config = InferenceConfig(
        "endpoint", "test", endpoint_url=url.removesuffix("/v1"), max_concurrent_generations=int(concurrency)
    )
    runner = InferenceRunner(
        rollout,
        config,
        JsonlWriter(f"{folder}/peer", "${rank}_${chunk_index}.jsonl.zst", compression="zstd"),
        shared_context={"tokenizer": Tokenizer.from_file(tokenizer)},
        checkpoints_local_dir=f"{folder}/peer-checkpoints",
    )
    LocalPipelineExecutor([JsonlReader(f"{folder}/data"), runner], logging_dir=f"{folder}/peer-logs").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
