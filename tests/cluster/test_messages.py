"""Values and errors between nodes, refusals at the sender, and nodes of different versions."""

import asyncio
import contextlib
import dataclasses
import enum
import importlib
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from functools import partial
from uuid import UUID

import msgspec
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from reactor import Actor, RemoteError, System
from reactor.cluster import MessageTooLarge
from tests.cluster.support import Nodes, cluster_of
from tests.cluster.values import (
    ERRORS,
    REFUSED,
    Colour,
    Level,
    Mirror,
    Pair,
    Point,
    doubled,
    whole,
)


@contextlib.asynccontextmanager
async def remote_entities(etcd, served=Mirror, known=Mirror, *, there=None, here=None):
    """Yield a node that only sends, and its entities of a class that another node serves."""
    cluster = etcd.cluster(shards=2, **there or {})
    async with Nodes(cluster, served) as nodes:
        await nodes.start()
        sender = etcd.cluster(name=cluster.name, shards=2, serve=False, **here or {})
        system = await nodes.add(known, cluster=sender)
        yield system, system.entities(known)


async def outcome(ask):
    with pytest.raises(Exception) as raised:
        await ask
    return raised.value


async def test_values_come_back_as_they_were(etcd):
    async with remote_entities(etcd) as (system, mirrors):
        for name, value in whole(system.spawn(Mirror)):
            assert repr(await mirrors["a"].ask(getattr(Mirror, name), value)) == repr(value), name


async def test_what_would_not_arrive_whole_fails_at_the_sender_with_the_cause(etcd):
    async with remote_entities(etcd) as (_, mirrors):
        for name, value, cause in REFUSED:
            for send in mirrors["a"].tell, mirrors["a"].send, mirrors["a"].ask:
                with pytest.raises(TypeError, match=rf"'values?' of Mirror\.{name} ") as refusal:
                    send(getattr(Mirror, name), value)
                assert cause in str(refusal.value)
        ring = []
        ring.append(ring)
        with pytest.raises(TypeError, match="contains itself"):
            mirrors["a"].tell(Mirror.bare, ring)


async def test_signatures_of_every_shape(etcd):
    async with remote_entities(etcd) as (_, mirrors):
        mirror, points = mirrors["a"], [Point(n) for n in range(300)]
        assert await mirror.ask(Mirror.many, "a") == []
        assert await mirror.ask(Mirror.many, "a", *points) == points
        assert await mirror.ask(Mirror.defaults, 1) == (1, Point(1), None)
        assert await mirror.ask(Mirror.defaults, 1, Point(2), None) == (1, Point(2), None)
        assert await asyncio.gather(*[mirror.ask(Mirror.batch, each) for each in points]) == points
        assert repr(await mirror.ask(Mirror.real, 1)) == "1.0"
        for args in (), (1, Point(1), 2, 3):
            with pytest.raises(TypeError, match=r"Mirror.defaults\(a, b, c\) cannot take"):
                mirror.tell(Mirror.defaults, *args)
        with pytest.raises(TypeError, match=r"the argument 'rest' of Mirror\.many"):
            mirror.tell(Mirror.many, "a", Point(1), 2)
        with pytest.raises(TypeError, match=r"the result of Mirror\.lie .* Expected `int`"):
            await mirror.ask(Mirror.lie)


async def test_any_thread_may_send(etcd):
    def exchange(start):
        points = [Point(n) for n in range(start, start + 30)]
        return [mirrors[start].ask(Mirror.point, each).result(20) for each in points] == points

    async with remote_entities(etcd) as (_, mirrors):
        with ThreadPoolExecutor(4) as threads:
            assert all(await asyncio.to_thread(list, threads.map(exchange, range(4))))


hashables = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.binary()
    | st.uuids()
    | st.decimals(allow_nan=False)
    | st.dates()
    | st.datetimes()
    | st.timedeltas(),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)
plain_values = st.recursive(
    hashables,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashables, inner),
    max_leaves=8,
)


@pytest.mark.tooling
def test_any_plain_value_keeps_its_types(etcd):
    with System(cluster=etcd.cluster(shards=2)) as system:
        mirror = system.entities(Mirror)["a"]

        @settings(max_examples=60)
        @given(plain_values)
        def check(value):
            assert repr(mirror.ask(Mirror.bare, value).result(20)) == repr(value)

        check()


async def test_the_size_limit_holds_both_ways_and_costs_no_link(etcd, logs):
    limits = {"there": {"max_message": 6000}, "here": {"max_message": 7000}}
    async with remote_entities(etcd, **limits) as (_, mirrors):
        mirror, data = mirrors["a"], bytes(range(256)) * 23
        assert await mirror.ask(Mirror.bare, data) == data
        for value in bytes(7000), "é" * 4000, [(0,)] * 3000, doubled(80):
            with pytest.raises(MessageTooLarge, match=r"Mirror\.bare take more than 7000 bytes"):
                mirror.tell(Mirror.bare, value)
        with pytest.raises(MessageTooLarge, match="more than 6000 bytes"):
            await mirror.ask(Mirror.bare, bytes(6500))
        with pytest.raises(MessageTooLarge, match=r"the result of Mirror\.make"):
            await mirror.ask(Mirror.make, 6500)
        assert await mirror.ask(Mirror.bare, 1) == 1
        assert not logs.take("is lost")


class Keyed(Actor):
    def own_key(self):
        return self.key


async def test_keys_arrive_equal_or_are_refused(etcd):
    keys = ["é", 2**80, b"a", 1.5, UUID(int=1), Decimal("2.5"), date(2026, 1, 2), ("a", (1, None))]
    async with remote_entities(etcd, Keyed, Keyed) as (_, entities):
        for key in [*keys, frozenset([1]), Level.HIGH, Pair(1, "a")]:
            assert repr(await entities[key].ask(Keyed.own_key)) == repr(key)
        for key in Colour.RED, Point(1), float("nan"), "x" * 100_000:
            with pytest.raises(TypeError, match="key"):
                entities[key].tell(Keyed.own_key)


async def test_exceptions_keep_their_types(etcd):
    async with remote_entities(etcd) as (_, mirrors):
        got = {name: await outcome(mirrors["a"].ask(Mirror.fail, name)) for name in ERRORS}
    for name in "odd attribute", "local":
        error, original = got.pop(name), ERRORS[name]()
        assert type(error) is RemoteError and "in fail" in error.traceback
        assert (error.name, error.message) == (type(original).__qualname__, str(original))
    huge = got.pop("huge")
    assert type(huge) is ValueError and 1000 < len(str(huge)) < 20_000
    for name, error in got.items():
        original = ERRORS[name]()
        assert (type(error), str(error)) == (type(original), str(original)), name
    assert (got["file"].errno, got["file"].filename) == (2, "/no/such\udcff")
    assert (got["own"].code, got["own"].hint) == (51, ("call", "us"))
    assert (got["import"].name, got["json"].pos, got["syntax"].lineno) == ("module", 1, 1)
    assert repr(got["group"]) == repr(ERRORS["group"]())
    assert repr(got["cause"].__cause__) == "KeyError('inner')"
    note, traceback = got["cause"].__notes__
    assert note == "a note" and "Traceback in node" in traceback and "in fail" in traceback


class Persistent(Actor):
    def fail(self, tries: int) -> None:
        error = None
        for _ in range(tries):
            error, error.__cause__ = Counted(), error
        raise error


class Counted(Exception):
    printed = 0

    def __str__(self):
        Counted.printed += 1
        return "again"


async def test_causes_that_are_not_sent_are_not_formatted(etcd):
    async with cluster_of(etcd, 1, Persistent) as (system,):
        with pytest.raises(Counted):
            await system.entities(Persistent)[1].ask(Persistent.fail, 1000)
    assert Counted.printed < 100


async def test_links_that_come_and_go_leave_no_flags_in_pyzmq(etcd, monkeypatch):
    """pyzmq's `Event` caches every value given to it, so random redial delays would leak."""
    importlib.import_module("reactor.cluster._node")  # which joins some flags, once
    named = {flag.value: flag for flag in zmq.Event.__members__.values()}
    monkeypatch.setattr(zmq.Event, "_value2member_map_", kept := dict(named))
    async with cluster_of(etcd, 3, Persistent):
        pass
    assert kept.keys() == named.keys()


class Impostor(Actor):
    def fail(self, module: str, name: str) -> None:
        raise type(name, (Exception,), {"__module__": module})("boo")


async def test_an_errors_name_imports_and_calls_nothing(etcd, monkeypatch):
    calls = []
    module = types.ModuleType("lazy")
    module.__getattr__ = module.function = calls.append
    module.Wary = type("Wary", (Exception,), {"__init__": lambda *args: calls.append(args)})
    monkeypatch.setitem(sys.modules, "lazy", module)
    names = [("colorsys", "Error"), ("lazy", "Error"), ("lazy", "function"), ("builtins", "list")]
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    async with remote_entities(etcd, Impostor, Impostor) as (_, entities):
        for name in names:
            assert type(await outcome(entities["a"].ask(Impostor.fail, *name))) is RemoteError
        wary = await outcome(entities["a"].ask(Impostor.fail, "lazy", "Wary"))
    assert type(wary) is module.Wary and wary.args == ("boo",)
    assert not {"Error", "function"} & set(calls) and not any(type(c) is tuple for c in calls)
    assert "colorsys" not in sys.modules


def old_version():
    class Item(msgspec.Struct):
        count: int

    class Shop(Actor):
        def buy(self, item: Item) -> Item:
            return item

        def pay(self, cents: int) -> int:
            return cents

    return Shop, Item


def new_version():
    class Item(msgspec.Struct):
        count: int
        colour: str = "plain"

    class Shop(Actor):
        def buy(self, item: Item, gift: bool = False) -> Item:
            return Item(item.count, "wrapped" if gift else item.colour)

        def pay(self, cents: int, currency: str) -> int:
            return cents

        def refund(self) -> None: ...

    return Shop, Item


COUNTS = 1, 2**70  # the second takes the plain form


async def test_a_new_node_asks_an_old_one(etcd):
    (old, _), (new, item) = old_version(), new_version()
    async with remote_entities(etcd, old, new) as (_, shops):
        for count in COUNTS:
            assert await shops["a"].ask(new.buy, item(count, "red")) == item(count)
            assert await shops["a"].ask(new.buy, item(count, "red"), True) == item(count)
            with pytest.raises(TypeError, match=r"Shop.pay\(cents\) cannot take 2 arguments"):
                await shops["a"].ask(new.pay, count, "EUR")  # it has no default, so it matters
        with pytest.raises(AttributeError, match="refund"):
            await shops["a"].ask(new.refund)


async def test_an_old_node_asks_a_new_one(etcd):
    (old, item), (new, _) = old_version(), new_version()
    async with remote_entities(etcd, new, old) as (_, shops):
        for count in COUNTS:
            assert await shops["a"].ask(old.buy, item(count)) == item(count)
            with pytest.raises(TypeError, match=r"Shop.pay\(cents, currency\) cannot take 1"):
                await shops["a"].ask(old.pay, count)


async def test_an_old_node_never_takes_a_new_member_of_a_union_for_an_old_one(etcd):
    deposit, withdrawal = (
        dataclasses.make_dataclass(name, [("cents", int)]) for name in ("Deposit", "Withdrawal")
    )
    new = echo_of(deposit | withdrawal)
    async with remote_entities(etcd, echo_of(deposit), new) as (_, accounts):
        assert await accounts["a"].ask(new.echo, deposit(5)) == "Deposit(cents=5)"
        with pytest.raises(TypeError, match="Expected `Deposit`, got `Withdrawal`"):
            await accounts["a"].ask(new.echo, withdrawal(5))
    async with remote_entities(etcd, echo_of(object), new) as (_, accounts):
        with pytest.raises(TypeError, match="cannot take these arguments"):
            await accounts["a"].ask(new.echo, withdrawal(5))


@pytest.mark.parametrize("array_like", [False, True])
async def test_a_struct_that_gains_a_tag_and_a_sibling_at_once_is_not_misread(etcd, array_like):
    def define(name, **options):
        return msgspec.defstruct(name, [("value", str)], array_like=array_like, **options)

    def version(event):
        box = msgspec.defstruct("Box", [("events", list[event])])

        class Bank(Actor):
            def book(self, it: event) -> None: ...
            def book_all(self, it: box) -> None: ...
            def last(self) -> event:
                return withdrawal("5")

        return Bank, box

    deposit, withdrawal = define("Deposit", tag=True), define("Withdrawal", tag=True)
    (old, _), (new, box) = version(define("Event")), version(deposit | withdrawal)
    async with remote_entities(etcd, old, new) as (_, banks):
        for method, value in (new.book, withdrawal("5")), (new.book_all, box([withdrawal("5")])):
            with pytest.raises(TypeError, match="expects none"):
                await banks["a"].ask(method, value)
    async with remote_entities(etcd, new, old) as (_, banks):
        with pytest.raises(TypeError, match="expects none"):
            await banks["a"].ask(old.last)
    before = echo_of(deposit)
    after = echo_of(deposit | withdrawal)
    # Here the tag came one upgrade earlier.
    async with remote_entities(etcd, before, after) as (_, echoes):
        assert await echoes["a"].ask(after.echo, deposit("5")) == "Deposit(value='5')"


def echo_of(annotation):
    class Echo(Actor):
        def echo(self, it: annotation) -> str:
            return repr(it)

    return Echo


def struct(name, fields, **options):
    return msgspec.defstruct(name, fields, rename="upper", tag=True, **options)


@pytest.mark.parametrize(
    "define", [dataclasses.make_dataclass, struct, partial(struct, array_like=True)]
)
async def test_a_field_that_msgspec_cannot_decode_may_be_added(etcd, define):
    fields = [("ident", UUID), ("at", Point)]
    old, new = define("Job", fields), define("Job", [*fields, ("note", str | bytes, "")])
    before, after, given = echo_of(old), echo_of(new), (UUID(int=1), Point(1))
    async with remote_entities(etcd, after, before) as (_, echoes):
        assert await echoes["a"].ask(before.echo, old(*given)) == repr(new(*given))
    async with remote_entities(etcd, before, after) as (_, echoes):
        assert await echoes["a"].ask(after.echo, new(*given, b"note")) == repr(old(*given))


async def test_a_wider_union_takes_an_old_nodes_value_for_what_it_was_or_refuses_it(etcd):
    job = dataclasses.make_dataclass("Job", [("ident", UUID)])
    odd = enum.Enum("Colour", {"RED": "red", "NONE": None})
    before, after = echo_of(job | Colour), echo_of(job | Point | odd)
    async with remote_entities(etcd, after, before) as (_, echoes):
        for value in job(UUID(int=1)), Colour.RED:
            assert await echoes["a"].ask(before.echo, value) == repr(value)
    async with remote_entities(etcd, echo_of(job | Colour | str), before) as (_, echoes):
        with pytest.raises(TypeError, match="more than one member"):
            await echoes["a"].ask(before.echo, Colour.RED)


async def test_a_node_runs_only_the_public_handlers_of_its_own_class(etcd):
    ran = []

    def served():
        class Shop(Actor):
            class helper:
                def __init__(self, *args):
                    ran.append("helper")

            def ping(self):
                return ran

        return Shop

    class Shop(Actor):
        def helper(self): ...
        def ping(self): ...
        def after(self): ...

    async with remote_entities(etcd, served(), Shop) as (_, shops):
        for method in Shop.helper, Shop.after:
            with pytest.raises(TypeError, match=r"not a method|not a message"):
                await shops["a"].ask(method)
        assert await shops["a"].ask(Shop.ping) == []
