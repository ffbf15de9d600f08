"""The size of a corpus after each step of choosing its rows, estimated from samples until it is prepared."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel

from kletter_hpc.inputs.criteria import ChoosingParser, Criteria
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import UNWANTED, Row
from kletter_hpc.stages.prepare.keys import text_digest
from kletter_hpc.stages.prepare.records import STEPS
from kletter_hpc.stages.prepare.shards import Index
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_SAMPLES = 16
_BYTES_PER_FILE = 3 << 19
_BYTES_READ_WHOLE = _SAMPLES * _BYTES_PER_FILE
_COUNTED_CHARACTERS = 2_000_000


class Size(BaseModel):
    rows: int
    tokens: int


class _Sampled(NamedTuple):
    """A usable or bad row of the sample, and the number of the corpus's rows that it stands for."""

    weight: float
    is_wanted: bool
    digest: bytes | None
    characters: int
    rank: float


class CorpusSize(NamedTuple):
    steps: dict[str, Size]
    """What is left after each of STEPS."""
    characters_per_token: float
    is_whole: bool
    """Whether the sample held every row, and so showed all duplicates."""


def known_steps(run: RunFolder, index: Index) -> tuple[dict[str, Size], str]:
    """Return the size after each step that the config sets, and a sentence on how exact it is."""
    if not index.steps:
        return {"input": Size(rows=index.rows, tokens=index.tokens)}, "Rows and tokens are counted."
    per_character = index.tokens / max(index.steps[STEPS[-1]].characters, 1)
    steps = {
        name: Size(rows=each.rows, tokens=round(each.characters * per_character)) for name, each in index.steps.items()
    }
    basis = (
        "Rows are counted, and so are the tokens to translate. Those of skipped rows are estimated from their length."
    )
    return _that_are_set(run.settings, steps), basis


def estimate_steps(run: RunFolder, earlier: Index | None) -> tuple[dict[str, Size], str]:
    """Return what `known_steps` will, from a sample. `earlier` is the index of the instalments that are prepared."""
    settings = run.settings
    groups = list(settings.prepare_tasks.values())[settings.instalments[-1].first_group if earlier else 0 :]
    is_all_there = all((settings.input_root / file.name).exists() for file in settings.input_files)
    if is_all_there and sum(file.size for file in settings.input_files) <= _BYTES_READ_WHOLE:
        groups = list(settings.prepare_tasks.values())
    size = estimate_size(settings, [file for group in groups for file in group])
    steps, is_whole = _that_are_set(settings, size.steps), size.is_whole
    if earlier and len(groups) < len(settings.prepare_tasks):
        before, is_whole = known_steps(run, earlier)[0], False
        for name, each in steps.items():
            each.rows += before.get(name, before["input"]).rows
            each.tokens += before.get(name, before["input"]).tokens
    basis = "Rows and tokens are estimated from a sample."
    if settings.config.input.deduplicate and not is_whole:
        basis += " A sample hides most duplicates, so expect less."
    return _that_are_set(
        settings, steps
    ), f"{basis} After a run with --until index, which needs no GPU, they are counted."


def _that_are_set(settings: RunSettings, steps: dict[str, Size]) -> dict[str, Size]:
    given = settings.config.input.model_dump(exclude_defaults=True)
    return {name: size for name, size in steps.items() if name == "input" or name in given}


def estimate_size(settings: RunSettings, inputs: list[InputFile]) -> CorpusSize:
    """Estimate from a sample of these files what each step leaves of them."""
    config, inputs = settings.config.input, [file for file in inputs if file.size]
    is_whole = sum(file.size for file in inputs) <= _BYTES_READ_WHOLE
    sample: list[_Sampled] = []
    counted: list[str] = []
    for file, bytes_stood_for in ((file, file.size) for file in inputs) if is_whole else _some_files(inputs):
        rows, consumed, room = [], 1, _COUNTED_CHARACTERS // min(len(inputs), _SAMPLES)
        for row, rank, consumed in _first_rows(settings, file, is_whole):  # noqa: B007
            text = row.text if row.reason in (None, UNWANTED) else ""
            rows.append(_Sampled(1, row.reason != UNWANTED, text_digest(text) if text else None, len(text), rank))
            if room > 0 and len(counted) < 100_000:
                counted.append(text[:room])
                room -= len(text)
        weight = 1 if is_whole else bytes_stood_for / consumed
        sample += [row._replace(weight=weight) for row in rows]
    tokens = sum(load_counter(settings.corpus_tokenizer.path).count_each(counted))
    per_token = max(sum(map(len, counted)), 1) / max(tokens, 1)

    def size_of(rows: list[_Sampled], share: float = 1) -> Size:
        characters = sum(row.weight * row.characters for row in rows)
        return Size(rows=round(share * sum(row.weight for row in rows)), tokens=round(share * characters / per_token))

    wanted = [row for row in sample if row.is_wanted]
    firsts = {row.digest or number: row for number, row in reversed(list(enumerate(wanted)))}
    distinct = list(firsts.values()) if config.deduplicate else wanted
    steps = [size_of(sample), size_of(wanted), size_of(distinct), size_of(distinct, config.sample)]
    if config.max_tokens and config.max_tokens < steps[-1].tokens:
        ranked = sorted(distinct, key=lambda row: (-row.rank, row.digest or b""))
        totals = list(accumulate(config.sample * row.weight * row.characters / per_token for row in ranked))
        best = size_of(ranked[: bisect(totals, config.max_tokens) + 1], config.sample)
        steps.append(Size(rows=best.rows * config.max_tokens // max(best.tokens, 1), tokens=config.max_tokens))
    else:
        steps.append(steps[-1].model_copy())
    return CorpusSize(dict(zip(STEPS, steps, strict=True)), per_token, is_whole)


def _some_files(inputs: list[InputFile]) -> Iterator[tuple[InputFile, float]]:
    """Yield files that each stand for equal shares of the bytes, since formats differ in how much text a byte holds."""
    ends = list(accumulate(file.size for file in inputs))
    share = ends[-1] / _SAMPLES
    for number, shares in Counter(bisect(ends, (i + 0.5) * share) for i in range(_SAMPLES)).items():
        yield inputs[number], shares * share


def _first_rows(settings: RunSettings, file: InputFile, to_the_end: bool) -> Iterator[tuple[Row, float, int]]:
    """Yield a file's first rows, each with its rank and the bytes that have been read."""
    config, path = settings.config.input, settings.input_root / file.name
    reader, criteria = FileReader(path, config.max_row_mb << 20), Criteria("input", config.where, config.rank_by)
    parser = ChoosingParser(config, path, file.name, cache(lambda: load_tokenizer(settings.detokenizer())), criteria)
    consumed = 0
    for fields in reader:
        # The reader takes in a buffer at a time, so the sample ends where it takes in the next.
        if reader.bytes_read > consumed >= _BYTES_PER_FILE and not to_the_end:
            return
        consumed = max(reader.bytes_read, 1)
        yield parser.parse(reader.number, fields), parser.rank, consumed
