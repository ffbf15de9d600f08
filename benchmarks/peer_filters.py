"""Measured: scoring beside datatrove's Gopher filters, on the same German web documents.

With a fastText file as argument, both sides also identify the language with it.
"""

import sys
import tempfile
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter

import kletter_hpc
from benchmarks.common import report
from benchmarks.proxy import german_documents, labelled, megabytes_per_cpu_second
from kletter_hpc.common.hub import resolve_file
from kletter_hpc.stages.quality.proxy import Proxy
from kletter_hpc.text.langid import load_identifier


def main(model=None):
    texts = german_documents()
    filters = [
        GopherQualityFilter(language="deu", stop_words=["der", "und", "die"]),
        GopherRepetitionFilter(language="deu"),
    ]

    def peer(batch):
        for text in batch:
            if model:
                load_identifier(Path(model)).languages(text)  # the call that its LanguageFilter makes
            for each in filters:
                each.filter(Document(text, ""))

    with tempfile.TemporaryDirectory() as folder:
        kletter_hpc.train_proxy(labelled(), folder, features="target-only", language_model=model)
        proxy = Proxy(Path(folder), model and resolve_file(model, Path.cwd()))
    peer(texts[:5])
    ours, theirs = (
        megabytes_per_cpu_second(lambda batch: proxy.score(batch, []), texts * 20),
        megabytes_per_cpu_second(peer, texts),
    )
    report("kletter, MB per CPU-second", f"{ours:.1f}", "5", ours >= 5)
    report("datatrove, MB per CPU-second", f"{theirs:.2f}")
    report("ratio", f"x{ours / theirs:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
