"""The bytes that a connection has yet to send."""

from __future__ import annotations

from typing import Any

from reactor._core import primitives
from reactor.net import _pages
from reactor.net._pages import Page, PagePool

PAGE_BYTES = _pages.PAGE_SIZE
MAX_BATCH = 64


class Outbound:
    """A queue of pages and of whole `bytes`. A lone write or a large one is never copied.

    A page may grow while the transport holds a view of its start, which does not change.
    """

    def __init__(self, pool: PagePool) -> None:
        self.pool = pool
        self.items: list[Any] = []
        self.offset = 0  # into the first item
        self.size = 0
        self.sent = 0  # since the connection began

    def append(self, data: bytes) -> None:
        length = len(data)
        if not length:
            return
        self.size += length
        if not self.items or length >= PAGE_BYTES:
            self.items.append(data)
            return
        start = 0
        last = self.items[-1]
        if type(last) is Page:
            start = fill(last, data, 0)
        if start < length:
            page = self.pool.take()
            self.items.append(page)
            fill(page, data, start)

    def batch(self) -> list[bytes | memoryview]:
        buffers: list[bytes | memoryview] = []
        start = self.offset
        for index in range(min(len(self.items), MAX_BATCH)):
            item = self.items[index]
            if type(item) is Page:
                page = item
                buffers.append(page.view[start : page.used])
            else:
                buffers.append(memoryview(item)[start:] if start else item)
            start = 0
        return buffers

    def consume(self, count: int) -> None:
        self.size -= count
        self.sent += count
        count += self.offset
        done = 0
        for item in self.items:
            length = length_of(item)
            if count < length:
                break
            count -= length
            done += 1
            if type(item) is Page:
                self.pool.give(item)
        self.offset = count
        if done == len(self.items) == 1:
            self.items.pop()  # unlike `del`, this keeps the list's storage
        else:
            del self.items[:done]

    def behind_first(self) -> int:
        """How many bytes wait behind the one message or page that is being sent."""
        return self.size - (length_of(self.items[0]) - self.offset) if self.items else 0


def length_of(item: Any) -> int:
    if type(item) is Page:
        page = item
        return page.used
    return len(item)


def fill(page: Page, data: bytes, start: int) -> int:
    count = min(len(data) - start, PAGE_BYTES - page.used)
    primitives.copy_bytes(page.data, page.used, data, start, count)
    page.used += count
    return count
