"""Guessing a corpus's size from a few samples, before it is prepared."""

from functools import cache
from typing import NamedTuple

from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import RowParser
from kletter_hpc.store.frozen import Frozen
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_FILES = 4
_BYTES_PER_FILE = 3 << 20
_COUNTED_CHARACTERS = 200_000


class CorpusSize(NamedTuple):
    tokens: int
    text_bytes: int


def estimate_size(frozen: Frozen) -> CorpusSize:
    config = frozen.config.input
    inputs = [file for group in frozen.prepare_tasks.values() for file in group if file.size]
    detokenizer = cache(lambda: load_tokenizer(frozen.detokenizer()))
    counted: list[str] = []
    characters = sampled = 0
    for file in inputs[:: -(-len(inputs) // _FILES)]:
        path = frozen.input_root / file.name
        reader = FileReader(path, config.max_row_mb << 20)
        parser = RowParser(config, path, file.name, detokenizer)
        start, consumed = characters, 0
        for number, fields in enumerate(reader):
            # The reader takes in a buffer at a time, so the sample ends where it takes in the next.
            if reader.bytes_read > consumed >= _BYTES_PER_FILE:
                break
            consumed = reader.bytes_read
            if not (row := parser.parse(number, fields)).reason:
                if characters - start < _COUNTED_CHARACTERS:
                    counted.append(row.text[:_COUNTED_CHARACTERS])
                characters += len(row.text)
        sampled += consumed
    total = characters * sum(file.size for file in inputs) / max(sampled, 1)
    tokens = sum(load_counter(frozen.models["engine.tokenizer"].path).count_each(counted))
    return CorpusSize(round(total * tokens / max(sum(map(len, counted)), 1)), round(total))
