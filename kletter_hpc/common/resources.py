"""The location of the bundled templates."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel has the templates inside the package, and a checkout has them at its top level.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"
