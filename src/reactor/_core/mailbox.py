"""An actor's bounded queue, with the senders that wait in line for room."""

from __future__ import annotations

from collections import OrderedDict

from reactor._core.message import Message, ReplyCore


class Mailbox:
    """A list linked through its messages, so that an empty mailbox holds no buffer.

    `posted` counts the tells that other threads have put in the inbox, under the inbox's lock;
    `collected` counts those that the owner has taken out. Each has one writer at a time, and
    the difference counts against the bound.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.posted = 0
        self.collected = 0
        self.head: Message | None = None
        self.tail: Message | None = None
        self.line: OrderedDict[ReplyCore, None] | None = None  # not empty only while full

    def __del__(self) -> None:
        # Freeing a long chain from its head would recurse once per message.
        while self.head is not None:
            self.head = self.head.next

    def is_full(self) -> bool:
        return self.size + self.posted - self.collected >= self.capacity

    def push(self, message: Message) -> None:
        if self.tail is None:
            self.head = message
        else:
            self.tail.next = message
        self.tail = message
        self.size += 1

    def offer(self, reply: ReplyCore) -> None:
        """Queue an ask or a send, or put it in line."""
        if self.size < self.capacity:
            self.admit(reply)
            return
        if self.line is None:
            self.line = OrderedDict()
        self.line[reply] = None

    def admit(self, reply: ReplyCore) -> None:
        self.push(reply)
        if not reply.is_ask:
            reply.succeed(None)

    def withdraw(self, reply: ReplyCore) -> None:
        if self.line is not None:
            self.line.pop(reply, None)

    def pop(self) -> Message:
        message = self.head
        assert message is not None
        self.head = message.next
        if self.head is None:
            self.tail = None
        message.next = None
        self.size -= 1
        if self.line is not None:
            self.advance_line()
        return message

    def advance_line(self) -> None:
        while self.line and self.size < self.capacity:
            reply = self.line.popitem(False)[0]
            if not reply.is_unwanted():
                self.admit(reply)
        if not self.line:
            self.line = None

    def take_all(self) -> list[Message]:
        line, self.line = self.line, None
        messages = []
        while self.head is not None:
            messages.append(self.pop())
        messages.extend(line or ())
        return messages
