"""Predicting whether code that makes a value may make a different one the next time.

The store asks this about initial states, defaults and migrations, because a value that cannot be
made again must be stored as soon as anyone may see it. Calling the code twice finds most such
values, but misses today's date or a small random number. So this module first searches the names in
the code for clocks and sources of randomness. A wrong `VARIES` costs only a row that was not
needed.
"""

from __future__ import annotations

import contextlib
import datetime
import dis
import enum
import functools
import inspect
import itertools
import random
import sys
import types
import uuid
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from reactor._values.classes import Layout, layout_of

EMPTY = (list, dict, set, frozenset, tuple, str, bytes, bytearray, int, float, bool)
CONSTANT_FACTORIES = (*EMPTY, Decimal, Counter, OrderedDict, deque)
CLOCK_METHODS = frozenset({"now", "utcnow", "today"})
RANDOM_METHODS = frozenset({"randint", "randrange", "getrandbits"})
SOURCES = {
    "time": {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"}
    | {"gmtime", "localtime", "strftime", "ctime", "asctime"},
    "uuid": {"uuid1", "uuid4", "uuid6", "uuid7"},
    "posix": {"urandom", "getpid"},
}
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
MAX_FUNCTIONS = 200  # the most that one search reads
MAX_DOTS = 3  # the most attributes that a search follows, as in `app.settings.clock.today`


class Variation(enum.Enum):
    """A prediction of whether a piece of code gives the same value when it is called again."""

    NONE = "it gives the same every time"
    UNKNOWN = "only calling it again can tell"
    VARIES = "it reads a clock, a counter or a source of randomness"


def of_defaults(layouts: Iterable[Layout]) -> Variation:
    """Return the variation of the default factories and the hooks of these record classes."""
    makers = [each for layout in layouts for each in _makers_of(layout, frozenset())]
    if all(map(_is_constant, makers)):
        return Variation.NONE
    return (
        Variation.VARIES
        if any(map(VariationSearch(None).factory_may_vary, makers))
        else Variation.UNKNOWN
    )


def of_function(function: object, owner: object = None) -> Variation:
    """Return the variation of a function. For a method, `owner` is its `self`."""
    return Variation.VARIES if VariationSearch(owner).may_vary(function) else Variation.UNKNOWN


def of_initial_state(cls: object, method: object, owner: object) -> Variation:
    """Return the variation of `owner`'s method that makes a `cls`, or of `cls()` if it is None."""
    cls = getattr(cls, "__origin__", cls)
    if method is None:
        return Variation.NONE if _is_constant(cls) else of_function(cls)
    calls_base = "initial_state" in getattr(getattr(method, "__code__", None), "co_names", ())
    if calls_base and of_function(cls) is Variation.VARIES:
        return Variation.VARIES
    return of_function(method, owner)


class VariationSearch:
    """One search for clocks, counters and randomness, through the application's own code."""

    def __init__(self, owner: object) -> None:
        self.holders: list[object] = [owner]  # what `self` or `cls` may be in the code that is read
        self.seen: set[int] = set()

    def may_vary(self, target: object, keywords: frozenset[str] = frozenset()) -> bool:
        """Return whether `target` is such a source, or may use one when it is called.

        `keywords` are the fields that the caller of a record class may have passed, whose default
        factories therefore do not run.
        """
        if _is_source(target):
            return True
        if isinstance(target, functools.partial):
            return any(map(self.may_vary, [target.func, *target.args, *target.keywords.values()]))
        if isinstance(target, types.MethodType | staticmethod | classmethod):
            holder = getattr(target, "__self__", None)
            if holder is not None and not any(holder is each for each in self.holders):
                self.holders.append(holder)
            return self.may_vary(target.__func__)
        if isinstance(target, property):
            return self.may_vary(target.fget)
        if id(target) in self.seen or len(self.seen) > MAX_FUNCTIONS:
            return False
        if isinstance(target, type) and (layout := layout_of(target)) is not None:
            self.seen.add(id(target))
            return any(map(self.factory_may_vary, _makers_of(layout, keywords)))
        if isinstance(target, types.FunctionType) and not _is_standard(target.__module__):
            self.seen.add(id(target))
            return self.code_may_vary(target)
        if not callable(target):
            return False
        self.seen.add(id(target))
        if isinstance(target, type):
            return self.may_vary(_attribute_of(target, "__init__"))
        call = _attribute_of(type(target), "__call__")
        if isinstance(call, types.FunctionType):
            return self.may_vary(types.MethodType(call, target))
        return self.may_vary(_attribute_of(target, "__wrapped__"))  # as `functools.cache` has

    def factory_may_vary(self, factory: object) -> bool:
        """Do `may_vary` for a default factory, except that `uuid4` does not count.

        A second call always detects a random UUID, and also detects that the default was not used.
        """
        return factory is not uuid.uuid4 and self.may_vary(factory)

    def code_may_vary(self, function: types.FunctionType) -> bool:
        codes = list(_codes_in(function.__code__))
        steps = [each for code in codes for each in dis.get_instructions(code)]
        names = {each.argval for each in steps if each.opname in ATTRIBUTE_LOADS}
        constants = [each for code in codes for each in code.co_consts if type(each) is tuple]
        keywords = frozenset(name for each in constants for name in each if type(name) is str)
        targets = list(self.named_in(function, steps, names))
        if any(each is random.Random for each in targets):
            # The function makes its own generator, which it may seed with the entity's key.
            targets = [each for each in targets if not _is_random(each)]
        elif names & RANDOM_METHODS:
            return True
        is_dated = any(each is datetime.datetime or each is datetime.date for each in targets)
        if is_dated and names & CLOCK_METHODS:
            return True
        return any(self.may_vary(each, keywords) for each in targets)

    def named_in(
        self, function: types.FunctionType, steps: list[dis.Instruction], names: set[str]
    ) -> Iterator[object]:
        """Yield the function's globals, imports, closure and defaults, and their attributes
        `names`.
        """
        scopes: dict[str, Mapping[str, object]] = {
            "LOAD_GLOBAL": function.__globals__,
            "IMPORT_NAME": sys.modules,
        }
        targets = [scopes[each.opname].get(each.argval) for each in steps if each.opname in scopes]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                targets.append(cell.cell_contents)
        targets += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield from targets
        holders = [*targets, *self.holders]
        for _ in range(MAX_DOTS):
            distinct = {id(each): each for each in holders if each is not None}.values()
            holders = [_attribute_of(each, name) for each in distinct for name in names]
            yield from (each for each in holders if each is not None)


def _attribute_of(holder: object, name: str) -> object:
    """Return an attribute or None, without running the holder's code. A method comes bound."""
    found = inspect.getattr_static(holder, name, None)
    if type(holder) is types.ModuleType or isinstance(holder, type):
        return found
    if type(found) is types.MemberDescriptorType:
        with contextlib.suppress(AttributeError):
            return found.__get__(holder)
    return types.MethodType(found, holder) if type(found) is types.FunctionType else found


def _makers_of(layout: Layout, given: frozenset[str]) -> list[object]:
    """Return the factories and the hooks that run when a record is made with the `given` fields."""
    factories: list[object] = [each for name, each in layout.factories.items() if name not in given]
    return [*factories, *layout.initializers, *([] if layout.hook is None else [layout.hook])]


def _is_constant(maker: object) -> bool:
    if not isinstance(maker, type):
        return False
    layout = layout_of(maker)
    if layout is None:
        return maker in CONSTANT_FACTORIES
    return all(each is maker or _is_constant(each) for each in _makers_of(layout, frozenset()))


def _is_source(target: object) -> bool:
    if _is_random(target) or isinstance(target, itertools.count):
        return True
    if not isinstance(target, types.FunctionType | types.BuiltinFunctionType):
        return False
    if getattr(target, "__self__", None) in (datetime.datetime, datetime.date):
        return target.__name__ in CLOCK_METHODS
    return target.__module__ == "secrets" or target.__name__ in SOURCES.get(target.__module__, ())


def _is_random(target: object) -> bool:
    if isinstance(target, types.MethodType | types.BuiltinFunctionType):
        target = target.__self__
    return isinstance(target, random.Random)


def _is_standard(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("reactor", "pydantic")


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _codes_in(each)
