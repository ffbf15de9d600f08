"""The tokenize stage, which draws the training tokens of an arm and a validation set from an outside corpus."""

import logging
import random
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from kletter_hpc.common import hub
from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.parallel import batched, cores, forked_pool, ordered_map
from kletter_hpc.experiments.ablate.folder import AblationFolder, AblationSettings
from kletter_hpc.experiments.ablate.resolve import input_config, too_little
from kletter_hpc.experiments.ablate.stages import TOKENIZE
from kletter_hpc.inputs.files import read_rows
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import Row, RowParser
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.text.megatron import TokenWriter
from kletter_hpc.text.tokens import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)

# Texts are held out by their hash, so that no outside arm trains on a copy of another's validation text.
_HELD_OUT = 0.02
_LEAST_FILES = 16
_MARGIN = 1.1


def tokenize(run: AblationFolder, attempt: Attempt) -> None:
    experiment, arm = run.settings, TOKENIZE.label(run, attempt.task)
    train, needed = experiment.config.train, experiment.config.tokens_needed(arm)
    names = [file.name for file in experiment.corpora[arm].inputs]
    random.Random(0).shuffle(names)
    attempt.folder.mkdir(parents=True)
    with forked_pool() as pool:
        # The head of a file is no sample, so files are read whole: once for their size, and once to draw from.
        chosen, size = 0, 0.0
        for tokens in ordered_map(pool, partial(_estimate, experiment, arm), names, cores()):
            attempt.check_stop()
            chosen, size = chosen + 1, size + tokens
            if size >= 2 * needed and chosen >= _LEAST_FILES:
                break
        rate, validation = (min(1, _MARGIN * wanted / max(size, 1)) for wanted in (needed, train.validation_tokens))
        totals = [0, 0]
        for some, low, high in ((names[:chosen], 0, rate), (names[:chosen], rate, 1), (names[chosen:], 0, 1)):
            if totals[0] < needed and low < high:
                write = partial(_write, experiment, arm, attempt.folder, low, high, validation * (low == 0))
                for counts in ordered_map(pool, write, some, cores()):
                    attempt.check_stop()
                    totals = [total + count for total, count in zip(totals, counts, strict=True)]
    if totals[0] < needed:
        raise PermanentError(f"arms.{arm}: {too_little(totals[0], needed)}")
    if totals[1] < train.sequence_length:
        raise PermanentError(f"arms.{arm}: the {_HELD_OUT:.0%} of its texts that are held out do not fill one sequence")
    log.info("%s: %s tokens to train on and %s to validate", arm, *(f"{total:,}" for total in totals))
    stored = [seal(run, path) for path in sorted(attempt.folder.iterdir())]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))


def _rows(experiment: AblationSettings, arm: str, name: str) -> Iterator[Row]:
    config, path = input_config(experiment.config.arms[arm]), experiment.corpora[arm].root / name

    def detokenizer() -> Tokenizer:
        return load_tokenizer((experiment.models.get("detokenizer") or hub.resolve(config.detokenizer, path)).path)

    bad = 0
    for row in read_rows(FileReader(path, config.max_row_mb << 20), RowParser(config, path, name, detokenizer)):
        bad += bool(row.reason)
        if not row.reason:
            yield row
    if bad:
        log.warning("%s: %d rows without usable text are left out", path, bad)


def _estimate(experiment: AblationSettings, arm: str, name: str) -> float:
    """Return an estimate of the tokens that one file has for training."""
    tokenizer = load_tokenizer(experiment.models["model.tokenizer"].path)
    characters = counted = tokens = 0
    for row in _rows(experiment, arm, name):
        characters += len(row.text)
        if counted < 100_000 + characters / 200:
            counted, tokens = counted + len(row.text), tokens + tokenizer.count(row.text) + 1
    return (1 - _HELD_OUT) * characters * tokens / max(counted, 1)


def _write(
    experiment: AblationSettings, arm: str, folder: Path, low: float, high: float, validation: float, name: str
) -> list[int]:
    """Tokenise the documents of one file whose random draw lies between `low` and `high`, and some held-out ones.

    Return the number of tokens written for training and for validation.
    """
    tokenizer, stem = load_tokenizer(experiment.models["model.tokenizer"].path), f"{hash64(name, low):016x}"
    with (
        closing(TokenWriter(folder / f"train-{stem}", tokenizer, experiment.end_token)) as train,
        closing(TokenWriter(folder / f"validation-{stem}", tokenizer, experiment.end_token)) as held_out,
    ):
        for rows in batched(_rows(experiment, arm, name), lambda row: len(row.text), 4 << 20):
            draws = [(row.text, hash64(row.text.strip()) / 2**64, hash64(name, row.row) / 2**64) for row in rows]
            train.write_texts(
                [text for text, text_hash, draw in draws if text_hash >= _HELD_OUT and low <= draw < high]
            )
            held_out.write_texts([text for text, text_hash, _ in draws if text_hash < min(validation, _HELD_OUT)])
    for path in (path for writer in (train, held_out) if not writer.tokens for path in writer.paths):
        path.unlink()
    return [train.tokens, held_out.tokens]
