import pytest
from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc.text import protect


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Use `a b` or ``c``.", ["`a b`", "``c``"]),
        ("See [it](https://a.org/b_(c)), www.d.org/e?f=1.", ["https://a.org/b_(c)", "www.d.org/e?f=1"]),
        ("So $x$, $a_i + b$ and \\(y\\):\n$$\nE = m\n$$", ["$x$", "$a_i + b$", "\\(y\\)", "$$\nE = m\n$$"]),
        ("It costs $5, or $10 with $tslq; don`t say `this' or `that'.", []),
    ],
)
def test_what_is_protected(text, found):
    assert [match[0] for match in protect.protected_parts(text)] == found


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("a\n```py\nx\n```\nb", ["```py\nx\n```"]),
        ("a\r\n```\r\nx\r\n```\r\nb", ["```\r\nx\r\n```\r"]),
        ("````md\n```\nx\n```\n````", ["````md\n```\nx\n```\n````"]),
        ("1. a\n   ~~~sh\n   ls\n   ~~~\n> ```\n> x\n> ```", ["   ~~~sh\n   ls\n   ~~~", "> ```\n> x\n> ```"]),
        ("a\n```python\nx = f(1)\nprint(x)", ["```python\nx = f(1)\nprint(x)"]),
        ("a\n```\nThe fence was never closed, and this is prose.", []),
        ("~~~ PART ONE\nA chapter between two headings.\n~~~", []),
        ("Do this: ```sh\nls\n```\nThe prose between the two.\n```sh\nls\n```", ["```sh\nls\n```"]),
        ("~~~\nA chapter between two ornaments.\n~~~", []),
    ],
)
def test_what_is_a_code_block(text, blocks):
    assert [text[start:end] for start, end in protect.code_blocks(text)] == blocks


markdown = st.lists(
    st.sampled_from(["word", " ", "\n", "```", "~~~", "`", "$", "x_1", "https://a.b/", "⟦1⟧", "f(x);", "\\(", "\\)"]),
    max_size=60,
).map("".join)


@given(markdown)
def test_masking_is_undone_exactly(text):
    assert protect.unmask(*protect.mask(text)) == text


@given(markdown)
def test_prose_and_code_divide_the_text(text):
    spans = sorted([*protect.prose_spans(text), *protect.code_blocks(text)])
    assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())
