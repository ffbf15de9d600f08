"""Filling the templates of the report and the card. Documents and metadata are escaped, so they stay plain text."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kletter_hpc.common.logs import printable
from kletter_hpc.common.resources import TEMPLATES

# These characters make emphasis, code, links, images, tables or maths, and the dot makes a link of www.
_MARKDOWN = re.compile(r"[\\`*_\[\]!|~$:@]|(?<=www)\.", re.IGNORECASE)


def public_name(name: str) -> str:
    """Return a model's or a folder's name without the local path that leads to it."""
    return Path(name).name if name.startswith(("/", "~", ".")) else name


def render(name: str, values: dict[str, Any]) -> str:
    # The Hub renders HTML in a card, so both kinds of template escape it.
    jinja = Environment(
        loader=FileSystemLoader(TEMPLATES / "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {
        "count": lambda number: f"{number:,.0f}",
        "percent": lambda share: "–" if share is None else f"{share:.1%}",
        "estimate": lambda each: f"{each['value']:.3f} ({each['low']:.3f} to {each['high']:.3f})" if each else "–",
        "public": public_name,
        "cell": lambda text: _MARKDOWN.sub(r"\\\g<0>", " ".join(str(text).split())),
    }
    return printable(jinja.get_template(name).render(values))
