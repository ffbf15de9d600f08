"""Presets: the prompt, limits and sampling that a family of dedicated translators was trained with."""

import re
import tomllib
from functools import cache
from typing import Any

from pydantic import BaseModel

from kletter_hpc.common.resources import TEMPLATES

_TABLE = "\n[preset]\n"


class Preset(BaseModel):
    """A file in templates/presets, which is a prompt file followed by the table [preset]."""

    prompt: str
    models: str
    """A regular expression that the names of the family's models match, in any letter case."""
    licence: str
    defaults: dict[str, dict[str, Any]]
    """The keys of [translate] and [sampling] that it sets unless the config does."""

    def is_for(self, model: object) -> bool:
        return bool(re.search(self.models, str(model), re.IGNORECASE))


@cache
def presets() -> dict[str, Preset]:
    found = {}
    for path in sorted((TEMPLATES / "presets").glob("*.toml")):
        # Only the prompt's text enters a run's identity, so that a licence notice can be corrected.
        prompt, _, rest = path.read_text("utf-8").partition(_TABLE)
        table = tomllib.loads(_TABLE + rest)["preset"]
        defaults = {"translate": table.pop("translate") | {"prompt": path.stem}, "sampling": table.pop("sampling", {})}
        found[path.stem] = Preset(prompt=prompt, defaults=defaults, **table)
    return found


def preset_of(tables: dict[str, Any]) -> Preset | None:
    translate = tables.get("translate")
    return presets().get(str(translate.get("preset"))) if isinstance(translate, dict) else None


def with_preset(tables: dict[str, Any]) -> dict[str, Any]:
    """Return a config's tables with the values of its preset for the keys that they do not set."""
    defaults = preset.defaults if (preset := preset_of(tables)) else {}
    written = {name: tables.get(name, {}) for name in defaults}
    return tables | {name: defaults[name] | keys for name, keys in written.items() if isinstance(keys, dict)}


def without_preset(tables: dict[str, Any]) -> dict[str, Any]:
    """Return a config's tables without its preset and without the values that came from it."""
    if not (preset := preset_of(tables)):
        return tables
    own = {
        name: {key: value for key, value in tables.get(name, {}).items() if (key, value) not in defaults.items()}
        for name, defaults in preset.defaults.items()
    }
    del own["translate"]["preset"]
    return tables | own
