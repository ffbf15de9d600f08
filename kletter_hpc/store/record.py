"""The base of every JSON file in a folder. Files of an earlier format are upgraded as they are read."""

import contextlib
from pathlib import Path
from typing import Self

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from kletter_hpc.common.errors import KletterError, MissingFile
from kletter_hpc.config.table import describe
from kletter_hpc.store import migrations


class Record(BaseModel):
    """A JSON file that carries the version of its format."""

    format: int = migrations.FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_bytes(), path)
        except FileNotFoundError:
            raise MissingFile(path) from None

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """Read a file that can be derived again, and return None if it is missing or damaged."""
        with contextlib.suppress(KletterError):
            return cls.read(path)
        return None

    @classmethod
    def parse(cls, content: bytes, origin: Path) -> Self:
        """Parse a file's content, upgrading an earlier format. `origin` is the path that it was read from."""
        current = cls.model_fields["format"].default
        try:
            if (version := msgspec.json.decode(content, type=_Version).format) > current:
                raise KletterError(f"{origin} has format {version}, which is newer than this kletter-hpc. Upgrade it")
            if version < current:
                content = to_json(migrations.upgrade(cls.__name__, from_json(content), origin))
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise KletterError(f"cannot use {origin}: {describe(error)}") from None
        except msgspec.DecodeError as error:
            raise KletterError(f"cannot use {origin}: {error}") from None

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class _Version(msgspec.Struct):
    format: int = migrations.FORMAT
