"""Filling the templates of the report and the card."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kletter_hpc.common.resources import TEMPLATES


def render(name: str, values: dict[str, Any]) -> bytes:
    # The Hub renders HTML in a card, so both are escaped.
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
        "public": lambda name: Path(name).name if name.startswith(("/", "~", ".")) else name,
        "cell": lambda text: " ".join(str(text).split()).replace("|", "\\|"),
    }
    return jinja.get_template(name).render(values).encode()
