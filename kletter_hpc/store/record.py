"""The base of every JSON file in a run folder."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError, field_validator

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config.table import describe

FORMAT = 1


class Record(BaseModel):
    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _known(cls, version: int) -> int:
        if version > FORMAT:
            raise ValueError(f"version {version} is newer than this kletter-hpc, so upgrade it")
        return version

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, origin: Path) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise KletterError(f"cannot use {origin}: {describe(error)}") from None

    def encode(self) -> bytes:
        return self.model_dump_json().encode()
