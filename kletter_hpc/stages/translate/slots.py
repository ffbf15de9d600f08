"""Limiting the requests in flight, and noticing when all work that is left is waiting for something."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager


class Slots:
    """A slot is the right to have one request in flight. A strand keeps its slot from one chunk to the next."""

    def __init__(self, count: int, on_idle: Callable[[], None]) -> None:
        self._free, self._on_idle, self._busy = asyncio.Semaphore(count), on_idle, 0

    async def take(self) -> None:
        self._busy += 1
        await self._free.acquire()

    def give_back(self) -> None:
        self._free.release()
        self._leave()

    async def without_slot[T](self, event: Awaitable[T]) -> T:
        """Wait for something, and let other work have the slot meanwhile, so that the engine stays full."""
        self.give_back()
        result = await event
        await self.take()
        return result

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Count the block as ongoing work, so that `on_idle` is not called, without taking a slot."""
        self._busy += 1
        yield
        self._leave()

    def _leave(self) -> None:
        self._busy -= 1
        if not self._busy:  # Work that has just been woken goes first.
            asyncio.get_running_loop().call_soon(self._notice_idle)

    def _notice_idle(self) -> None:
        if not self._busy:
            self._on_idle()
