"""Measured: what a whole run makes of right translations, and what it pays to mend a dropped paragraph.

The endpoint answers with human translations, and holds to them when it is asked again.
"""

import random
from collections import defaultdict

from benchmarks import damage
from benchmarks.checks import faults, german_chunks, news_chunks, right_translations
from benchmarks.common import report, scratch_project
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import Memory

# Each document is one chunk, so that the endpoint knows its translation.
WHOLE = {"chunk_tokens": 16_000}


def rejected_tokens(project, endpoint, pairs, code):
    """Return a run's rejected tokens, all its source tokens, and its rows with untranslated text."""
    memory = Memory([(source.strip(), translation.strip()) for source, translation in pairs], code)
    endpoint.behaviour = lambda call: memory(call.text)
    project.set(translate=WHOLE | {"target": code}).write([{"text": source} for source, _ in pairs])
    tokens = project.run().tokens
    return tokens.rejected, tokens.source, sum(bool(record.get("untranslated")) for record in project.translated())


def mending_shares(project, endpoint, chunks, code):
    """Drop a paragraph from each chunk's first translation, and return the share of each chunk that is asked again."""
    chunks = [chunk for chunk, own in zip(chunks, faults(map(damage.texts, chunks), code), strict=True) if not own]
    rng, pairs = random.Random(0), list(map(damage.texts, chunks))
    memory = Memory(pairs, code)
    first = {damage.texts(chunk)[0]: damage.damaged("dropped", chunk, None, code, rng) for chunk in chunks}
    endpoint.behaviour = lambda call: first.pop(call.text, None) or memory(call.text)
    project.set(translate=WHOLE | {"target": code}).write([{"text": source} for source, _ in pairs])
    endpoint.calls.clear()
    project.run()
    asked = [call.text for call in endpoint.document_calls]
    return [sum(len(text) for text in asked if text in source) / len(source) - 1 for source, _ in pairs]


def main():
    endpoint = Endpoint()
    for name, rows in right_translations().items():
        by_language, totals = defaultdict(list), [0, 0, 0]
        for source, translation, code in rows:
            by_language[code].append((source, translation))
        for code, pairs in by_language.items():
            with scratch_project(endpoint.url) as project:
                totals = list(map(sum, zip(totals, rejected_tokens(project, endpoint, pairs, code), strict=True)))
        rejected, tokens, with_untranslated = totals
        label = f"{name}: rejected ({with_untranslated} with untranslated text)"
        report(label, f"{rejected / tokens:.2%}", "<= 0.1%", rejected <= 0.001 * tokens)
    for name, chunks in (german_chunks() | {code: news_chunks(code) for code in ("pl", "fi", "ja", "hi")}).items():
        with scratch_project(endpoint.url) as project:
            shares = mending_shares(project, endpoint, chunks, name[:2])
        mean = sum(shares) / len(shares)
        report(
            f"{name}: asked again for a dropped paragraph (at most {max(shares):.0%})",
            f"{mean:.0%}",
            "<= 25%",
            mean <= 0.25,
        )


if __name__ == "__main__":
    main()
