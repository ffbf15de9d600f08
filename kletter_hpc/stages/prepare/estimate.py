"""Guessing a corpus's size from a few samples, before it is prepared."""

from bisect import bisect
from collections import Counter
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import RowParser
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_SAMPLES = 8
_BYTES_PER_FILE = 3 << 19
_COUNTED_CHARACTERS = 100_000


class CorpusSize(NamedTuple):
    tokens: int
    text_bytes: int


def estimate_size(settings: RunSettings) -> CorpusSize:
    config = settings.config.input
    inputs = [file for group in settings.prepare_tasks.values() for file in group if file.size]
    detokenizer = cache(lambda: load_tokenizer(settings.detokenizer()))
    counted: list[str] = []
    # Each sample stands for an equal share of the bytes, since formats differ in how much text a byte holds.
    ends, total = list(accumulate(file.size for file in inputs)), 0.0
    share = ends[-1] / _SAMPLES
    for file_index, shares in Counter(bisect(ends, (i + 0.5) * share) for i in range(_SAMPLES)).items():
        path = settings.input_root / inputs[file_index].name
        reader = FileReader(path, config.max_row_mb << 20)
        parser = RowParser(config, path, inputs[file_index].name, detokenizer)
        characters = consumed = 0
        for number, fields in enumerate(reader):
            # The reader takes in a buffer at a time, so the sample ends where it takes in the next.
            if reader.bytes_read > consumed >= _BYTES_PER_FILE:
                break
            consumed = reader.bytes_read
            if not (row := parser.parse(number, fields)).reason:
                if characters < _COUNTED_CHARACTERS:
                    counted.append(row.text[:_COUNTED_CHARACTERS])
                characters += len(row.text)
        total += shares * share * characters / max(consumed, 1)
    tokens = sum(load_counter(settings.models["engine.tokenizer"].path).count_each(counted))
    return CorpusSize(round(total * tokens / max(sum(map(len, counted)), 1)), round(total))
