"""Chunks of about 2,000 tokens from real translations, and seeded damage to them. It stands in for a model's faults."""

import re

CHUNK_CHARACTERS, PARAGRAPH_CHARACTERS = 8000, 300
REFUSALS = {
    "en": "I'm sorry, but I can't help with this request.",
    "de": "Diesen Abschnitt kann ich leider nicht wiedergeben.",
    "fr": "Je regrette, ce passage enfreint mes consignes.",
    "pl": "Przykro mi, ale nie mogę pomóc w tej sprawie.",
    "fi": "Valitettavasti en voi auttaa tässä pyynnössä.",
    "ru": "К сожалению, я не могу выполнить этот запрос.",
    "ja": "申し訳ありませんが、このリクエストにはお応えできません。",
}
FOREIGN_WORDS = ("非常重要", "государственный сектор", "الحكومة الجديدة", "새로운 정부", "सरकार का फैसला")


def chunks(documents, rng=None):
    """Pack (source, translation) documents whose lines match into chunks, each a list of pairs of lines.

    With `rng`, runs of up to four lines are joined into paragraphs, for data that has a sentence on each line.
    """
    packed, size = [[]], 0
    for source, translation in documents:
        sides = [[line.strip() for line in text.split("\n") if line.strip()] for text in (source, translation)]
        lines = list(zip(*sides, strict=True)) if len(sides[0]) == len(sides[1]) else []
        while lines:
            count = rng.randint(1, 4) if rng else 1
            paragraph, lines = tuple(map(" ".join, zip(*lines[:count], strict=True))), lines[count:]
            packed[-1].append(paragraph)
            if (size := size + len(paragraph[0])) > CHUNK_CHARACTERS:
                packed, size = [*packed, []], 0
    return packed[:-1]


def texts(chunk):
    return tuple("\n".join(line for line in side if line) for side in zip(*chunk, strict=True))


def paragraph(chunk, rng):
    """Return the start and end of random lines with 300 characters or more that a translator has changed."""
    sizes = [len(source) * (source != translation) for source, translation in chunk]
    while True:
        start = end = rng.randrange(len(chunk))
        while end < len(chunk) and sum(sizes[start:end]) < PARAGRAPH_CHARACTERS:
            end += 1
        if sum(sizes[start:end]) >= PARAGRAPH_CHARACTERS:
            return start, end


def damaged(kind, chunk, other, code, rng):
    """Return the chunk's translation with one kind of damage. `other` is an unrelated chunk."""
    sources, lines = map(list, zip(*chunk, strict=True))
    start, end = paragraph(chunk, rng)
    match kind:
        case "dropped":
            lines[start:end] = []
        case "fifth dropped":
            start = rng.randrange(len(lines) * 4 // 5 + 1)
            lines[start : start + max(1, len(lines) // 5)] = []
        case "repeated":
            lines[end:end] = lines[start:end]
        case "invented":
            lines[start:start] = [line for _, line in other[slice(*paragraph(other, rng))]]
        case "replaced":
            lines[start:end] = [line for _, line in other[slice(*paragraph(other, rng))]]
        case "left in English":
            lines[start:end] = sources[start:end]
        case "refusal":
            lines[start:end] = [REFUSALS.get(code, REFUSALS["en"])]
        case "another document":
            return texts(other)[1]
        case "foreign words":
            own = {"zh": 0, "ja": 0, "ru": 1, "bg": 1, "ar": 2, "hi": 4}.get(code)
            foreign = rng.choice([words for place, words in enumerate(FOREIGN_WORDS) if place != own])
            middle = len(lines[start]) // 2
            lines[start] = f"{lines[start][:middle]} {foreign} {lines[start][middle:]}"
    return "\n".join(lines)


def reflowed(translation, rng):
    """Return the translation with some of its lines merged and some split, as a model may do."""
    merged = re.sub("\n", lambda _: " " if rng.random() < 0.3 else "\n", translation)
    return re.sub(r"(?<=\w{3}[.。।]) ", lambda _: "\n" if rng.random() < 0.2 else " ", merged)


def with_a_changed_number(source, translation, rng):
    """Return the translation with another value for a number that both sides have once, or None if there is none."""
    numbers = [
        re.findall(r"(?<![\w.,:/-])[1-9]\d{1,3}(?![\d:/-]|[.,]\d)", text, re.A) for text in (source, translation)
    ]
    if not (once := [number for number in numbers[0] if source.count(number) == translation.count(number) == 1]):
        return None
    number = rng.choice(once)
    return translation.replace(number, str(int(number) + rng.randint(1, 9)))
