"""The errors for common mistakes say what is wrong and what to write."""

import datetime
import functools
import sys
from functools import partial, singledispatchmethod

import pytest

import reactor
from reactor import Actor, Deadlock, handler
from reactor.net import ChannelsActor
from reactor.testing import Probe
from tests.support import Counter, python


class Player(Actor):
    def __init__(self, name, size=1, idle=None):
        self.name = name

    @property
    def score(self):
        return 0

    async def greet(self):
        return await self.ref.ask(Player.title)

    def title(self):
        return self.name

    def wait(self, delay, method):
        self.after(delay, method)


class Gateway(ChannelsActor):
    def __init__(self, ssl=None):
        self.ssl = ssl


class Connects(Actor):
    async def __init__(self): ...


class Cart(Actor):
    pass


class Forgot:
    pass


async def job(): ...


DAY = datetime.timedelta(days=1)
MISTAKES = {
    "write Player.title": lambda system, ref: ref.ask("title"),
    "type dict is not a method": lambda system, ref: ref.tell({"command": "title"}),
    "greet has been called, and not passed": lambda system, ref: ref.ask(Player.greet(None)),
    "add a method that returns its value": lambda system, ref: ref.ask(Player.score),
    "Counter.add is not a method of Player": lambda system, ref: ref.ask(Counter.add, 1),
    "keyword 'countdown'; it takes no": lambda system, ref: ref.tell(Player.title, countdown=5),
    "timeout must be a number of seconds": lambda system, ref: ref.ask(Player.title, timeout="5"),
    "pass its total_seconds": lambda system, ref: ref.ask(Player.wait, DAY, Player.title),
    r"after\(seconds, Player.method": lambda system, ref: ref.ask(Player.wait, 1, lambda: 0),
    "await it, or in a thread call result": lambda system, ref: ref.ask(Player.title).get(),
    r"write gather\(\*replies\)": lambda system, ref: reactor.gather([ref.ask(Player.title)]),
    r"instance of Player.*spawn\(Player, ": lambda system, ref: system.spawn(Player("ann")),
    r"class Forgot\(reactor.Actor\)": lambda system, ref: system.spawn(Forgot),
    r"system.tasks.run\(function": lambda system, ref: system.spawn(job),
    "move what it awaits to `async def on_start": lambda system, ref: system.spawn(Connects),
    r"no option 'start'.*partial\(Counter, start=": lambda system, ref: system.spawn(
        Counter, start=1
    ),
    r"name= is ambiguous.*partial\(Player, name=": lambda system, ref: system.spawn(
        Player, name="a"
    ),
    "size= is ambiguous": lambda system, ref: system.pool(Player, "ann", size=2),
    "idle= is ambiguous": lambda system, ref: system.entities(Player, "ann", idle=2),
    "ssl= is ambiguous": lambda system, ref: system.listen(Gateway, "tcp://:0", ssl=None),
    "keyword 'level'; it takes name, size": lambda system, ref: system.entities(
        partial(Player, level=2)
    ),
    r"entities\(Cart\)\[key\]": lambda system, ref: system.entities(Cart, "ann"),
    r"entities\[key\] is the Ref": lambda system, ref: system.entities(Counter).ask,
    "lookup takes the name=": lambda system, ref: system.lookup(Player),
    "do not call it": lambda system, ref: system.tasks.run(None),
    "decorate each of its methods": lambda system, ref: handler(Player),
}


async def test_each_mistake_is_told_what_to_write(system):
    ref = system.spawn(Player, "ann", name="first")
    for advice, mistake in MISTAKES.items():
        with pytest.raises((TypeError, ValueError, AttributeError), match=advice):
            await mistake(system, ref)
    assert await ref.ask(Player.title) == "ann"


async def test_an_option_is_plain_once_the_constructor_has_its_own(system):
    ref = system.spawn(partial(Player, name="ann"), name="first")
    assert system.lookup("first") == ref
    pool = system.pool(partial(Player, size=5), "bob", size=2)
    assert [await each.ask(Player.title) for each in (ref, pool)] == ["ann", "bob"]
    async with await system.listen(
        partial(Gateway, ssl=1), "tcp://127.0.0.1:0", ssl=None
    ) as server:
        assert server.port


@pytest.mark.skipif(sys.version_info < (3, 12), reason="on 3.11 the advice would slow every call")
async def test_a_method_that_is_called_on_the_ref_is_told_to_ask(system):
    ref = system.spawn(Player, "ann")
    with pytest.raises(AttributeError, match=r"await ref.ask\(Player.title, "):
        ref.title()
    with pytest.raises(AttributeError, match=r"await ref.ask\(Player.method, "):
        ref.delay()
    with pytest.raises(AttributeError, match="only an address"):
        ref.name  # noqa: B018


async def test_a_handler_that_asks_its_own_actor_is_told_to_call_the_method(system):
    with pytest.raises(Deadlock, match="Call the method directly"):
        await system.spawn(Player, "ann").ask(Player.greet)


def define():
    class Tally(Actor):
        def count(self):
            return 0

    return Tally


async def test_a_class_that_was_defined_twice_is_named_as_such(system):
    with pytest.raises(TypeError, match=r"defined twice.*Spawn the actor again"):
        system.spawn(define()).tell(define().count)


def test_a_script_that_is_also_imported_is_named_as_such(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import reactor\n"
        "class Till(reactor.Actor):\n"
        "    def count(self): ...\n"
        "if __name__ == '__main__':\n"
        "    import shop\n"
        "    with reactor.System() as system:\n"
        "        system.spawn(Till).tell(shop.Till.count)\n"
    )
    assert "imported both as __main__ and as shop" in python(tmp_path / "shop.py").stderr


def test_a_main_of_the_wrong_form_is_told_the_right_one():
    with pytest.raises(TypeError, match=r"async def main\(system\)"):
        reactor.run(job)
    with pytest.raises(TypeError, match="with System"):
        reactor.run(lambda system: None)


class Sorter(Actor):
    def __init__(self):
        self.seen = []

    @handler(priority=1)
    @singledispatchmethod
    def note(self, item):
        self.seen.append("other")

    @handler(priority=2)
    @classmethod
    def first(cls, seen):
        seen.append("first")

    @staticmethod
    @handler(priority=3)
    def urgent(seen):
        seen.append("urgent")

    def fill(self):
        self.ref.tell(Sorter.read)
        self.ref.tell(Sorter.note, 1)
        self.ref.tell(Sorter.first, self.seen)
        self.ref.tell(Sorter.urgent, self.seen)

    def read(self):
        self.seen.append("read")
        return list(self.seen)


async def test_options_apply_to_every_kind_of_method(system):
    sorter = system.spawn(Sorter)
    await sorter.ask(Sorter.fill)
    assert await sorter.ask(Sorter.read) == ["urgent", "first", "other", "read", "read"]


class Sources(Actor):
    @staticmethod
    def static(count):
        yield count

    @classmethod
    async def of_class(cls, count):
        yield count

    @functools.singledispatchmethod
    def dispatched(self, value):
        raise NotImplementedError

    @dispatched.register
    def _(self, value: int):
        yield value

    def repeat(self, times, value):
        yield from [value] * times

    once_only = functools.partialmethod(repeat, 1)


@pytest.mark.parametrize("name", ["static", "of_class", "dispatched", "once_only"])
async def test_every_kind_of_generator_is_a_stream_and_no_message(system, name):
    sources, probe, method = system.spawn(Sources), Probe(system, Sources), getattr(Sources, name)
    assert [item async for item in sources.stream(method, 7)] == [7]
    with pytest.raises(TypeError, match=f"Sources.{name} is a generator"):
        sources.tell(method, 7)
    probe.answer(method, lambda value: [value + 1])
    assert [item async for item in probe.ref.stream(method, 7)] == [8]
    await probe.expect(method, 7)


async def test_a_probe_tells_apart_methods_that_a_decorator_has_given_one_name(system):
    def renamed(method):
        return lambda self: method(self)

    class Pair(Actor):
        left, right = renamed(id), renamed(id)

    probe = Probe(system, Pair)
    probe.answer(Pair.left, lambda: "left")
    assert [await probe.ref.ask(each) for each in (Pair.left, Pair.right)] == ["left", None]
    await probe.expect(Pair.left)
