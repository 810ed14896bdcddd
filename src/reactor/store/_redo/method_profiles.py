"""What is known of each method of an entity, which decides how much is saved before it runs.

Only a try that uses tables can be redone, but its attributes must be saved before it begins. So a
method's `Usage` is forecast from its earlier calls, and from the names in its code. It starts as
`UNKNOWN`, is set by the first call, and after that only rises.

Threads share a profile without a lock. A lost update is made again by a later call.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import Callable
from enum import IntEnum
from types import CodeType, FunctionType, MethodType

from reactor import Actor
from reactor.extension import FallbackMember

MAX_FUNCTIONS = 200  # that one search for a table reads
MAX_PROFILES = 4096  # of one class; any further method stays `UNKNOWN`
UNRESOLVED = object()


class Usage(IntEnum):
    UNKNOWN = 0  # it has not run yet, so all private data is saved
    PLAIN = 1  # it has never returned an awaitable, so nothing is saved
    ASYNC = 2  # it has never used a table, so the private data is saved only if it is small
    TABLES = 3  # it has used a table or names one, so all private data is saved


class MethodProfile:
    """The usage of one method of one class."""

    def __init__(self) -> None:
        self.usage = Usage.UNKNOWN
        self.names: set[str] | None = None  # of the attributes that its code mentions
        self.has_failed_redo = False
        self.known_shared: dict[int, int] = {}  # see `ObjectGraph`
        self.surely_shared: set[int] = set()  # see `PrivateData.restore`

    def read_code(self, actor: Actor, method: object, args: tuple[object, ...]) -> bool:
        """Fill in `names`, and return whether the method's code names a table."""
        search = TableSearch()
        for function in (method, *filter(callable, args)):
            search.add(function, actor)
        is_found = search.run()
        self.names = search.names
        return is_found


class TableSearch:
    """Reads a function, and those that it names, in search of a `Table`. It runs none of them."""

    def __init__(self) -> None:
        self.pending: list[tuple[FunctionType, object]] = []  # with each one's first argument
        self.names: set[str] = set()
        self.is_found = False

    def add(self, value: object, owner: object) -> None:
        """Take a value that the code names. `owner` is the object that it is an attribute of."""
        if type(value) is functools.partial:
            owner = value.args[0] if value.args else UNRESOLVED
            value = value.func
        if type(value) is MethodType:
            owner, value = value.__self__, value.__func__
        if type(value).__name__ == "Table" and type(value).__module__ == "reactor.store":
            self.is_found = True
        elif type(value) is FunctionType and len(self.pending) < MAX_FUNCTIONS:
            package = str(value.__globals__.get("__name__")).partition(".")[0]
            is_new = not any(value is each for each, _ in self.pending)
            if is_new and package != "reactor" and package not in sys.stdlib_module_names:
                self.pending.append((value, owner))
            if is_new and "__wrapped__" in vars(value):
                self.add(vars(value)["__wrapped__"], owner)

    def run(self) -> bool:
        for function, owner in self.pending:  # which grows meanwhile
            code, variables = function.__code__, {}
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # it has no value yet
                    variables[name] = cell.cell_contents
            if code.co_argcount:
                variables[code.co_varnames[0]] = owner
            self.read(code, variables, function.__globals__, owner)
        return self.is_found

    def read(
        self, code: CodeType, variables: dict[str, object], module: dict[str, object], first: object
    ) -> None:
        """Follow each chain of names, such as `self.orders.load`, while its values are known."""
        value, last_name = UNRESOLVED, ""
        for step in dis.get_instructions(code):
            name = step.argval[-1] if type(step.argval) is tuple and step.argval else step.argval
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self.names.add(name)
                self.is_found = self.is_found or (last_name, name) == ("store", "table")
                owner, value = value, _attribute(value, name)
                self.add(value, owner)
            elif (
                step.opname == "LOAD_GLOBAL" or "LOAD_FAST" in step.opname or "DEREF" in step.opname
            ):
                value = (module if step.opname == "LOAD_GLOBAL" else variables).get(
                    name, UNRESOLVED
                )
                self.add(value, first)
                if name == "vars":
                    self.names.add("__dict__")
            elif step.opname != "EXTENDED_ARG":
                value = UNRESOLVED
            last_name = name if type(name) is str else ""
        for constant in code.co_consts:
            if type(constant) is CodeType:
                self.read(constant, variables, module, first)


def profile_of(
    actor: Actor, method: Callable[..., object], args: tuple[object, ...]
) -> MethodProfile:
    """Return the method's profile. It has one for each function that it is given as an argument."""
    callback: object = None
    for each in args:
        if callable(each):
            callback = each.__code__ if isinstance(each, FunctionType) else type(each)
    profiles: dict[object, MethodProfile] | None = type(actor).__dict__.get("_reactor_profiles")
    if profiles is None:
        profiles = type(actor)._reactor_profiles = {}  # type: ignore[attr-defined]
    profile = profiles.get((method, callback))
    if profile is None:
        profile = MethodProfile()
        if len(profiles) < MAX_PROFILES:
            profile = profiles.setdefault((method, callback), profile)
    return profile


def _attribute(owner: object, name: str) -> object:
    """Look an attribute up without running code. An actor class's method is only a message."""
    if owner is UNRESOLVED or (issubclass(type(owner), type) and Actor in owner.__mro__):  # type: ignore[attr-defined]
        return UNRESOLVED
    value = inspect.getattr_static(owner, name, UNRESOLVED)
    if type(value) is FallbackMember:
        value = value.held_for(type(owner))
    if type(value) is property:
        return value.fget
    if type(value) is functools.cached_property:
        return value.func
    return value.__func__ if type(value) in (staticmethod, classmethod) else value
