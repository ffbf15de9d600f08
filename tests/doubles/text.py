"""Made-up English, and a deterministic stand-in for translating it."""

import random
import re
import zlib

from kletter_hpc.text.languages import language

_ENGLISH = """
the of and to in is that for with as on are by this from at have not but they which were their can more one about when
there will would people water house school morning garden river city country children teacher market winter summer
question answer history science animal forest kitchen window street village letter number family friend work make find
bring know think learn build open carry follow change grow small large early simple important different often never
always together because between during without
""".split()
_GERMAN = """
der die das und ist nicht mit von den auf für sich eine auch wird dem aber nach bei einer werden noch wie über haben
wenn durch sind oder schon wurde zwischen immer können müssen Menschen Wasser Haus Schule Morgen Garten Fluss Stadt
Kinder Lehrer Markt Sommer Frage Antwort Geschichte Tiere Wald Küche Fenster Straße Dorf Brief Zahl Familie Freund
arbeiten machen finden bringen wissen denken lernen bauen öffnen tragen folgen ändern wachsen klein groß früh einfach
wichtig zusammen während ohne heute gestern vielleicht
""".split()
_WORD_OR_KEPT = re.compile(r"`[^`\n]+`|https?://\S+|\$[^$\n]+\$|<[^<>\s]+>|([A-Za-z]+)")
_SENTENCE_END = re.compile(r"[.!?][\"“”»]?\s+|[。！？।\n]")


def english(words, seed=0):
    """Sentences in lines in paragraphs."""
    rng, pieces = random.Random(seed), []
    while words > 0:
        length = min(words, rng.randint(6, 20))
        pieces += [" ".join(rng.choices(_ENGLISH, k=length)).capitalize() + ".", rng.choice([" "] * 6 + ["\n", "\n\n"])]
        words -= length
    return "".join(pieces[:-1])


def german(text):
    """Word for word, so the result does not depend on how a text was cut."""

    def translate(match):
        return _GERMAN[zlib.crc32(match[1].encode()) % len(_GERMAN)] if match[1] else match[0]

    return _WORD_OR_KEPT.sub(translate, text)


def documents(count, words=60, seed=0):
    rng = random.Random(seed)
    return [
        {"id": f"d{i}", "text": english(rng.randint(words // 2, 2 * words), seed * 10**6 + i)} for i in range(count)
    ]


class Memory:
    """Answers with known translations, line by line. Part of a line gets the matching sentences of its translation."""

    def __init__(self, pairs, target="de"):
        probes = zip(language("en").probes, language(target).probes, strict=False)
        self._whole, self._lines = dict([*pairs, *probes]), {}
        for source, translation in self._whole.items():
            sides = [[line.strip() for line in text.split("\n") if line.strip()] for text in (source, translation)]
            self._lines.update(zip(*sides, strict=True) if len(sides[0]) == len(sides[1]) else [(source, translation)])

    def __call__(self, text):
        return self._whole.get(text) or "\n".join(self._line(line.strip()) for line in text.split("\n"))

    def _line(self, part):
        if not part or part in self._lines:
            return self._lines.get(part, "")
        for source, translation in self._lines.items():
            if (start := source.find(part)) >= 0:
                cuts = [0, *(end.end() for end in _SENTENCE_END.finditer(translation)), len(translation)]
                places = (offset * len(translation) / len(source) for offset in (start, start + len(part)))
                first, last = (min(cuts, key=lambda cut: abs(cut - place)) for place in places)
                if first == last:  # The part is shorter than a sentence, so it gets as much text from the same place.
                    first = round(start * len(translation) / len(source))
                    last = first + len(part)
                return translation[first:last].strip()
        return part
