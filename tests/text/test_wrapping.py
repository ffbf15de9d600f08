import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc.text.wrapping import unwrapped, wrapped_like
from tests.doubles.text import english, german

LONG = "a line that is long enough to have been wrapped by an editor"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n  "])
@pytest.mark.parametrize("width", [60, 72, 100])
def test_a_wrapped_paragraph_flows_and_its_translation_gets_as_many_lines(end, width):
    text = english(120).replace("\n", " ")
    wrapped = end.join(textwrap.wrap(text, width))
    assert "\n" not in unwrapped(wrapped) and len(unwrapped(wrapped)) == len(wrapped)
    translation = wrapped_like(wrapped, german(text))
    assert translation.count(end) == wrapped.count(end) and translation.split() == german(text).split()


@pytest.mark.parametrize(
    "text",
    [f"{LONG}.\n{LONG}.", "home\nabout us\ncontact", f"- {LONG}\n- {LONG}", f"# {LONG}\n{LONG}", f"{LONG * 3}\n{LONG}"],
)
def test_other_lines_stay_apart(text):
    assert unwrapped(text) == text


@given(st.lists(st.sampled_from([LONG, "A.", " ", "\n", "\r", "- ", "|"])).map("".join), st.text("ab ", max_size=9))
def test_only_white_space_changes(text, translation):
    assert all(a == b or (a.isspace() and b == " ") for a, b in zip(text, unwrapped(text), strict=True))
    assert wrapped_like(text, translation).split() == translation.split()
