"""datatrove's side of `choosing`: its three stages of exact deduplication, after the same filter."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.exact_dedup import (
    ExactDedupConfig,
    ExactDedupFilter,
    ExactDedupSignature,
    ExactFindDedups,
)
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def main(folder):
    def text_of(document) -> bytes:
        return document.text.encode()

    def wanted():
        return [JsonlReader(f"{folder}/data"), LambdaFilter(lambda document: document.metadata["int_score"] >= 2)]

    config, work = ExactDedupConfig(content_getter=text_of), f"{folder}/datatrove"
    stages = (
        [*wanted(), ExactDedupSignature(f"{work}/signatures", config)],
        [ExactFindDedups(f"{work}/signatures", f"{work}/duplicates", config, save_cluster_size=True)],
        [*wanted(), ExactDedupFilter(f"{work}/duplicates", config), JsonlWriter(f"{work}/out", compression="zstd")],
    )
    for number, pipeline in enumerate(stages):
        LocalPipelineExecutor(pipeline, logging_dir=f"{work}/logs/{number}").run()


if __name__ == "__main__":
    main(sys.argv[1])
