"""A figure with its uncertainty."""

from pydantic import BaseModel


class Estimate(BaseModel):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float
