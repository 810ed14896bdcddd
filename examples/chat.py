"""A chat server: `python examples/chat.py 8000`, then `nc 127.0.0.1 8000` in two terminals."""

import asyncio
import sys

import reactor
from reactor import System
from reactor.codecs import Lines
from reactor.net import Channel, ChannelsActor


class Chat(ChannelsActor):
    def __init__(self) -> None:
        self.names: dict[Channel, str] = {}

    def on_open(self, channel: Channel) -> None:
        channel.write("What is your name?")

    def on_message(self, channel: Channel, line: str) -> None:
        if channel in self.names:
            self._announce(f"{self.names[channel]}: {line}")
        else:
            self.names[channel] = line
            self._announce(f"* {line} has joined")

    def on_close(self, channel: Channel, error: BaseException | None) -> None:
        if channel in self.names:
            self._announce(f"* {self.names.pop(channel)} has left")

    def _announce(self, line: str) -> None:
        for channel in self.names:
            if not channel.closed:
                channel.write(line)  # a member who stops reading is cut off; no one waits


async def main(system: System) -> None:
    port = sys.argv[1] if len(sys.argv) > 1 else 8000
    server = await system.listen(Chat, f"tcp://127.0.0.1:{port}", codec=Lines)
    print(f"listening on {server.address}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    reactor.run(main)
