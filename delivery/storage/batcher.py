"""Writes that arrive together share one commit."""

import asyncio
import time
from bisect import bisect
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from delivery.storage.connections import is_outage

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_AT_ONCE = 1000
# PostgreSQL hangs up on a statement of a gigabyte, which would pass for an outage without end.
_MOST_BYTES_AT_ONCE = 32 * 2**20
_TRY_AGAIN_S = 0.5
_LONG_WAIT_S = 2
_TRIES_AT_AN_ODD_ERROR = 5


class Batcher(Generic[Item, Answer]):
    """Each write takes whatever gathered during the one before, and during any rest after it."""

    def __init__(
        self,
        write: Callable[[list[Item]], Awaitable[Sequence[Answer]]],
        size_of: Callable[[Item], int] = lambda item: 0,
        rest_after: Callable[[list[Item]], float] = lambda items: 0,
    ) -> None:
        """`rest_after` gives the seconds for which the next write goes on gathering."""
        self._write, self._size_of, self._rest_after = write, size_of, rest_after
        self._waiting: list[Item] = []
        self._futures: list[asyncio.Future[Answer]] = []  # one for each of those
        self._writer: asyncio.Task[None] | None = None

    def __call__(self, item: Item) -> asyncio.Future[Answer]:
        """The item is written even if nobody waits for the answer."""
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())
        answer: asyncio.Future[Answer] = self._writer.get_loop().create_future()
        self._waiting.append(item)
        self._futures.append(answer)
        return answer

    async def insist(self, items: Sequence[Item]) -> None:
        """Waits out any outage, for writes whose loss would mean a request sent twice."""
        odd_errors = 0
        while failures := await self._try(items):
            items, errors = zip(*failures, strict=True)
            odd_errors += not any(map(is_outage, errors))
            if odd_errors >= _TRIES_AT_AN_ODD_ERROR:
                raise errors[0]
            await asyncio.sleep(_TRY_AGAIN_S)

    async def drain(self) -> None:
        if self._writer:
            await self._writer

    async def _try(self, items: Sequence[Item]) -> list[tuple[Item, BaseException]]:
        """Returns those that could not be written."""
        if answers := list(map(self, items)):
            await asyncio.wait(answers[-1:])  # they are written in order
        pairs = zip(items, answers, strict=True)
        return [(item, error) for item, answer in pairs if (error := answer.exception())]

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                sizes = map(self._size_of, self._waiting[:_MOST_AT_ONCE])
                count = bisect(list(accumulate(sizes)), _MOST_BYTES_AT_ONCE) or 1
                items, futures = self._take(count)
                await self._write_group(items, futures)
                rest_s = self._rest_after(items)
                if rest_s and len(self._waiting) < _MOST_AT_ONCE:
                    await asyncio.sleep(rest_s)
        finally:
            self._writer = None

    def _take(self, count: int) -> tuple[list[Item], list[asyncio.Future[Answer]]]:
        taken = self._waiting[:count], self._futures[:count]
        del self._waiting[:count], self._futures[:count]
        return taken

    async def _write_group(self, items: list[Item], futures: list[asyncio.Future[Answer]]) -> None:
        began = time.monotonic()
        try:
            answers = await self._write(items)
        except Exception as error:
            if (half := len(items) // 2) and not is_outage(error):
                # One bad item must not fail the others.
                await self._write_group(items[:half], futures[:half])
                await self._write_group(items[half:], futures[half:])
                return
            if is_outage(error) and time.monotonic() - began > _LONG_WAIT_S:
                # Those that gathered meanwhile would wait as long again, for the same answer.
                futures = futures + self._take(len(self._waiting))[1]
            for future in futures:
                if not future.done():
                    future.set_exception(error)
        else:
            for future, answer in zip(futures, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
