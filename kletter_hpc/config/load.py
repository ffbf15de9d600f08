"""Reading a config file."""

import os
import tomllib
from pathlib import Path

from pydantic import ValidationError

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.config.common_mistakes import mistakes, parse_float
from kletter_hpc.config.schema import Config
from kletter_hpc.config.table import describe

_TOML_RULES = (
    'Check that text is in straight quotes ("), paths use /, spaces are plain, and true and false are lower case'
)


def load_any(path: str | os.PathLike[str]) -> Config | AblationConfig:
    """Read and validate a config file, which may describe a translation run or an ablation."""
    file = Path(path).absolute()
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"), parse_float=parse_float)
        tables["folder"] = os.path.abspath(file.parent / os.path.expanduser(str(tables.get("folder", ""))))
        config = (AblationConfig if tables.keys() & {"arms", "train"} else Config).model_validate(tables)
    except IsADirectoryError:
        raise KletterError(f"{path} is a folder, and this command takes the config file") from None
    except OSError as error:
        raise KletterError(f"cannot read {path}: {error.strerror}; `kletter init` writes a config") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise KletterError(f"{path} is not TOML in UTF-8: {error}. {_TOML_RULES}") from None
    except ValidationError as error:
        raise KletterError(f"{path}: {describe(error)}") from None
    if found := list(mistakes(config, tables)):
        raise KletterError(f"{path}: " + "\n  ".join(found))
    return config


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and validate the config file of a translation run."""
    if not isinstance(config := load_any(path), Config):
        raise KletterError(f"{path} describes an ablation, not a translation; run it with `kletter ablate`")
    return config
