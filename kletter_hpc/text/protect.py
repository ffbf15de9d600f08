"""Finding what must not be translated: code, maths, URLs, link targets, addresses, tags and template variables."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from kletter_hpc.text import split
from kletter_hpc.text.split import Span

# Every repetition is bounded or ends at its own opener, which keeps a search linear on any text.
_URL = (
    r"(?:https?://|\bwww\.)[a-z0-9.-]{1,100}\.(?:com|org|net|edu|gov)(?=[A-Z][a-z])|"  # A crawl has lost the space.
    r"""(?:https?://|\bwww\.)(?:[^\s<>"'`“”„«»()\[\]\u2e80-\uffef]|\([^\s()]{0,200}\)){1,2000}"""
    r"(?<![.,;:!?*_…’|])"
)
# Four plain words or more between backticks are a quotation.
_CODE = (
    r"(?<![\w`])(?P<ticks>`{1,3})(?!(?:[A-Za-z]{1,30},? ){3,60}[A-Za-z]{1,30}[.!?]?`)[^`\n]{1,500}(?P=ticks)(?![\w`])"
)
_MATHS = (
    r"\$\$(?=[^$]{0,300}[\\^_={])[^$]{1,3000}\$\$"
    # To tell it from a price, a formula must have a TeX symbol, or be one letter or a call such as f(x).
    r"|(?<![\w$\\])\$(?:(?=[^$\n]{0,300}[\\^_={])[^\s$][^$\n]{0,300}|[A-Za-z](?:\([^$\n]{1,12}\))?)(?<!\s)\$(?![\d$])"
    r"|\\\((?:(?!\\\().){1,500}?\\\)|\\\[(?s:(?!\\\[).){1,3000}?\\\]"
    r"|\\begin\{(?P<env>equation|align|gather|eqnarray)\*?\}(?s:(?!\\begin\{(?P=env)).){1,3000}?\\end\{(?P=env)\*?\}"
)
_LINK = r"(?<=\]\()(?!https?://)[^\s()<>]{1,500}(?=\)| \")"
_ADDRESS = r"(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,5}"
# A bare word in angle brackets is a tag only if HTML has it. Others, such as <file name>, are to be translated.
_HTML = (
    "a|b|blockquote|br|code|details|div|em|h[1-6]|hr|i|kbd|li|ol|p|pre|small|span|strong|sub|summary|sup|table|tbody"
    "|td|th|thead|tr|u|ul"
)
_TAG = rf"</[A-Za-z][\w:-]{{0,40}}>|<(?:{_HTML}) ?/?>|<[A-Za-z][\w:-]{{0,40}}\s[\w:-]{{1,40}}=[^<>\n]{{1,500}}>"
_VARIABLE = (
    r"\{\{[^{}\n]{1,300}\}\}|\{%[^{}\n]{1,300}%\}|(?<![\w}^\\])\$?\{(?:[A-Za-z_][\w.]{0,60}|\d\d?)\}"
    r"|(?<![\w%])%(?:\(\w{1,60}\)|\d\$)?[sd](?![\w-])"
)
URL = re.compile(_URL)
PLACEHOLDER = re.compile(r"⟦\d+⟧")
_MARKS = ("`", "$", "\\", "⟦", "://", "www.", "<", "{", "%s", "%d", "%(", "](", "@")
_KINDS = {
    "code": _CODE,
    "maths": _MATHS,
    "url": _URL,
    "tag": _TAG,
    "variable": _VARIABLE,
    "handle": r"(?<![A-Za-z0-9_.+@-])@[A-Za-z_][A-Za-z0-9_]{1,30}",
    "hidden": PLACEHOLDER.pattern,
}
_PLAIN_START = rf"(?=[`$\\hw⟦<{{%@])(?:{'|'.join(f'(?P<{kind}>{pattern})' for kind, pattern in _KINDS.items())})"
# Links and addresses may begin with any letter, which makes their search slow. So it is done only where they may be.
_PROTECTED = re.compile(_PLAIN_START), re.compile(rf"{_PLAIN_START}|(?P<link>{_LINK})|(?P<address>{_ADDRESS})")

_FENCE = re.compile(r"^[ \t>]*+(?:(?:[-*+]|\d{1,3}[.)])[ \t]+)?(`{3,}+|~{3,}+)([^`\n]*)$", re.MULTILINE)
_INSIDE_ADDRESS = re.compile(r"@(?<=[\w.+-]@)")
_LETTER = re.compile(r"[^\W\d_]")
_FIRST_WORD = re.compile(r"[^\W\d_]{1,30} ")
_CODE_LINE = re.compile(
    r"[;{}]\s*$|^\s*(?:def|class|import|from \S+ import|#include|\$|>>>|//|return)\s"
    r"|\w\([^()\s]*\)|\s[=!<>+]=?\s|^\s+\S.*:\s*$"
)


def looks_like_code(line: str) -> bool:
    """Return whether a line looks like code. A long line counts as prose even if it has a semicolon or a formula."""
    return len(line) < 160 and bool(_CODE_LINE.search(line))


def code_blocks(text: str) -> Iterator[Span]:
    """Yield the span of each fenced code block, including its fences."""
    fences = list(_FENCE.finditer(text)) if "```" in text or "~~~" in text else []
    never_closed: set[str] = set()
    index = 0
    while index < len(fences):
        opening, index = fences[index], index + 1
        mark, has_language = opening[1], bool(re.fullmatch(r"[a-z{][\w+#.{},=-]*", opening[2].strip()))
        if mark[0] in never_closed:
            continue
        closers = (i for i in range(index, len(fences)) if fences[i][1].startswith(mark) and not fences[i][2].strip())
        closing = next(closers, None)
        end = len(text) if closing is None else fences[closing].end()
        # Pages use tildes as ornaments and lose closing fences, and their prose must not stay untranslated.
        # Where a block opens mid-line, its closing fence is taken for an opening, and the next opening lies inside.
        paired = closing is not None and text.find(mark, opening.end(), fences[closing].start()) < 0
        certain = paired and (mark[0] == "`" or has_language)
        if certain or _mostly_code(text[opening.end() : end]):
            yield opening.start(), end
            index = len(fences) if closing is None else closing + 1
        elif closing is None:
            never_closed.add(mark[0])
        elif fences[index][2].strip() and closing > index + 1:
            index = closing - 1  # Skipping ahead keeps any stretch from being searched twice.


def _mostly_code(text: str) -> bool:
    lines = [line for line in text.splitlines() if _LETTER.search(line)]
    return sum(len(line) for line in lines if looks_like_code(line)) > 0.4 * sum(map(len, lines))


def prose_spans(text: str) -> list[Span]:
    """Return the spans of the text outside fenced code blocks."""
    return between(text, code_blocks(text))


def between(text: str, blocks: Iterable[Span]) -> list[Span]:
    """Return the spans of the text outside `blocks`, without surrounding whitespace."""
    edges = list(accumulate([0, *(edge for block in blocks for edge in block), len(text)], max))  # Blocks may overlap.
    return [span for start, end in zip(edges[::2], edges[1::2], strict=True) if (span := split.trim(text, start, end))]


def blanked(text: str, spans: list[Span]) -> str:
    """Return the text with spaces in place of these spans. Every other character keeps its offset."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join(pieces) + text[position:]


def protected_parts(text: str, span: Span | None = None) -> Iterator[re.Match[str]]:
    """Yield the parts of the text that a translation must keep. The last group of each match names its kind."""
    span = span or (0, len(text))
    part = text[slice(*span)]
    return _pattern_for(part).finditer(text, *span) if _may_hold(part, _MARKS) else iter(())


def words_only(text: str) -> str:
    """Return the text with a space in place of each protected part."""
    return _pattern_for(text).sub(" ", text) if _may_hold(text, _MARKS) else text


def _pattern_for(text: str) -> re.Pattern[str]:
    return _PROTECTED["](" in text or ("@" in text and bool(_INSIDE_ADDRESS.search(text)))]


def _may_hold(text: str, marks: tuple[str, ...]) -> bool:
    """Return whether the text has any of the marks. This is a hundred times quicker than running the patterns."""
    return any(map(text.__contains__, marks))


def has_prose(text: str) -> bool:
    """Return whether the text has a letter outside its protected parts."""
    if _FIRST_WORD.match(text) and not _may_hold(text[:100], _MARKS):
        return True
    return bool(_LETTER.search(words_only(text)))


def mask(text: str) -> tuple[str, dict[str, str]]:
    """Return the text with short placeholders for its protected parts, and what each placeholder stands for."""
    originals: dict[str, str] = {}

    def replace(match: re.Match[str]) -> str:
        originals[placeholder := f"⟦{len(originals) + 1}⟧"] = match[0]
        return placeholder

    return _pattern_for(text).sub(replace, text), originals


def unmask(text: str, originals: dict[str, str]) -> str:
    """Return the text with the placeholders of `mask` replaced by their originals."""
    return PLACEHOLDER.sub(lambda match: originals.get(match[0], match[0]), text)
