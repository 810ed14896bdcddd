"""Keywords on the paths that the suite of placements does not take."""

import functools
from collections import namedtuple

import pytest

from reactor import Actor, batch_handler
from reactor.testing import Call, Probe
from tests.support import Recorder, until


def audited(method):
    @functools.wraps(method)
    def call(self, *args, auditor=None, **keywords):
        return auditor, method(self, *args, **keywords)

    return call


class Mailer(Actor):
    def mail(self, to, subject="", *, copy=None):
        return to, subject, copy

    def echo(self, /, *args, **keywords):
        return args, keywords

    def poll(self, timeout=0): ...

    @audited
    def erase(self, what):
        return what

    @batch_handler
    def count(self, items): ...


@pytest.mark.options(threads=2)
@pytest.mark.parametrize("options", [{}, {"blocking": True}, {"stealable": True}])
async def test_any_number_of_arguments_and_keywords_arrive_in_order(system, options):
    mailer = system.spawn(Mailer, **options)
    for count in range(10):
        for named in range(10):
            args, keywords = tuple(range(count)), {f"k{9 - n}": n for n in range(named)}
            got_args, got_keywords = await mailer.ask(Mailer.echo, *args, **keywords)
            assert (got_args, list(got_keywords.items())) == (args, list(keywords.items()))


async def test_a_tuple_of_names_is_an_ordinary_argument(system):
    mailer, names = system.spawn(Mailer), namedtuple("KeywordNames", "first")("to")
    assert await mailer.ask(Mailer.echo, 1, 2, 3, names) == ((1, 2, 3, names), {})


async def test_a_decorator_may_take_keywords_of_its_own(system):
    assert await system.spawn(Mailer).ask(Mailer.erase, what=1, auditor="ann") == ("ann", 1)


async def test_a_batch_handler_takes_its_item_by_position(system):
    with pytest.raises(TypeError, match="one item, by position"):
        system.spawn(Mailer).tell(Mailer.count, items=1)


@pytest.mark.parametrize("where", [{}, {"process": 0}], ids=["here", "worker"])
@pytest.mark.options(processes=1)
async def test_a_dead_letter_has_its_keywords(system, where):
    letters, mailer = [], system.spawn(Mailer, **where)
    system.dead_letters.subscribe(system.spawn(Recorder, letters), Recorder.note)
    await mailer.stop()
    mailer.tell(Mailer.mail, "ann", copy="bob")
    await until(lambda: letters)
    _, method, args, _ = letters[0]
    assert (method, args, letters[0].keywords) == ("mail", ("ann",), {"copy": "bob"})


async def test_a_subscriber_that_lacks_a_keyword_gets_a_dead_letter(system):
    topic, probe = system.topic("mail"), Probe(system, Mailer)
    topic.subscribe(probe.ref, Mailer.mail)
    topic.subscribe(system.spawn(Mailer), Mailer.poll)
    assert (topic.publish(to="ann"), system.dead_letters.count) == (1, 1)
    await probe.expect(Mailer.mail, "ann")


async def test_a_probe_records_compares_and_answers_with_keywords(system):
    probe = Probe(system, Mailer)
    probe.answer(Mailer.mail, lambda to, copy=None: copy)
    for _ in range(3):
        assert await probe.ref.ask(Mailer.mail, "ann", copy="bob") == "bob"
    call = await probe.receive()
    assert call == Call(Mailer.mail, ("ann",), {"copy": "bob"}) != Call(Mailer.mail, ("ann",))
    await probe.expect(Mailer.mail, to="ann", copy="bob", timeout=20)
    with pytest.raises(AssertionError, match=r"copy='eve'\), got mail\('ann', copy='bob'\)"):
        await probe.expect(Mailer.mail, "ann", copy="eve")
    with pytest.raises(TypeError, match="keyword 'blind'"):
        probe.ref.tell(Mailer.mail, "ann", blind="bob")
    for check in (probe.expect, probe.ref.ask):
        with pytest.raises(TypeError, match="timeout= is ambiguous"):
            check(Mailer.poll, timeout=1)
