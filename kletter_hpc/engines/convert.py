"""Converting a Transformers model for CTranslate2, once."""

import logging
import os
import tempfile
from pathlib import Path

from kletter_hpc.common.hub import Model
from kletter_hpc.engines.base import EngineError

log = logging.getLogger(__name__)


def converted(model: Model) -> Path:
    """Return the folder of the model in CTranslate2's format, converting it first if it is not in the cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kletter-hpc" / "ctranslate2"
    final = cache / model.digest
    if final.exists():
        return final
    from ctranslate2.converters import TransformersConverter

    log.info("converting %s for CTranslate2, once, into %s", model.name, final)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        draft = Path(scratch) / "model"
        try:
            TransformersConverter(str(model.path)).convert(str(draft))
        except ValueError as error:
            raise EngineError(f"CTranslate2 cannot convert {model.name}: {str(error)[:200]}") from None
        try:
            draft.rename(final)
        except OSError:
            if not final.exists():  # If it exists, another task has finished the same conversion first.
                raise
    return final
