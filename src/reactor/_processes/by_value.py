"""Pickling the code of a `__main__` that workers cannot import; see `definitions`.

cloudpickle does most of it. It would give each function a private copy of its globals, so functions
are reduced here instead. So are Structs, whose fields it would lose, and decorated methods, which
it would refuse or leave without their options.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import inspect
import io
import re
import sys
from collections.abc import Callable, Iterator
from pickle import PickleBuffer
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from reactor._processes.definitions import Definitions
from reactor._processes.pickling import definition_numbered

CACHED_FUNCTION = type(functools.cache(len))
METHOD_WRAPPERS = (
    *(staticmethod, classmethod),
    *(functools.singledispatchmethod, functools.partialmethod, functools.cached_property),
)
FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__dict__"),
)
# What Reactor caches on a class, or sets again when the class is made.
CACHES = frozenset(
    {"_reactor_type", "_reactor_schema", "_reactor_profiles", "_reactor_large", "__slotnames__"}
)
STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "array_like", "gc", "repr_omit_defaults", "omit_defaults"),
    *("forbid_unknown_fields", "weakref", "dict", "cache_hash", "tag", "tag_field"),
)


class MainPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles top-level code of `__main__` by number, except `root`, and other code by value."""

    def __init__(
        self,
        definitions: Definitions,
        root: object = None,
        protocol: int = 5,
        buffer_callback: Callable[[PickleBuffer], object] | None = None,
    ) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol, buffer_callback)
        self.definitions = definitions
        self.root = root
        self.has_met_main = False
        self.named: dict[str, bool] = {}  # the globals; False for one that only a string names

    def data_of(self, value: object) -> bytes:
        self.dump(value)
        return self.file.getvalue()

    def reducer_override(self, target: Any) -> Any:
        if type(target) in METHOD_WRAPPERS:
            return _reduce_method(target)
        is_code = isinstance(target, type | FunctionType | CACHED_FUNCTION)
        has_main_globals = isinstance(target, FunctionType) and target.__globals__ is _namespace()
        if not is_code or not (target.__module__ == "__main__" or has_main_globals):
            return super().reducer_override(target)
        self.has_met_main = True
        if target is not self.root and self.is_top_level(target):
            number = self.definitions.number_of(target)
            if number is not None:
                return definition_numbered, (number,)
        if isinstance(target, type):
            return self.reduce_class(target)
        if has_main_globals:
            return self.reduce_function(target)
        if isinstance(target, CACHED_FUNCTION):
            return _cached, (target.__wrapped__, target.cache_parameters())
        return super().reducer_override(target)

    def is_top_level(self, target: Any) -> bool:
        """Whether few such objects can exist. A method travels within its class's definition."""
        name = target.__qualname__
        return "<" not in name and (isinstance(target, type) or "." not in name)

    def reduce_function(self, function: FunctionType) -> tuple[object, ...]:
        for code in _codes_within(function.__code__):
            self.definitions.attribute_names.update(code.co_names)
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not step.argval.startswith("__"):
                    self.named[step.argval] = True
        attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES}
        attributes["__annotations__"] = self.annotations_of(function)
        cells = {}
        for index, cell in enumerate(function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it is empty
                cells[index] = cell.cell_contents
        return _new_function, (function.__code__,), (attributes, cells), None, None, _fill_function

    def annotations_of(self, target: Any) -> dict[str, object]:
        """Return the annotations, and note the globals that those in quotes may name."""
        try:
            annotations = inspect.get_annotations(target)
        except NameError:  # Python 3.14 evaluates them only now
            return {}
        for each in annotations.values():
            quoted = [each] if isinstance(each, str) else re.findall("'(.*?)'", repr(each))
            for name in re.findall(r"[^\W\d]\w*", " ".join(quoted)):
                if name in _namespace():
                    self.named.setdefault(name, False)
        return annotations

    def reduce_class(self, cls: type) -> tuple[object, ...]:
        annotations = self.annotations_of(cls)
        if hasattr(cls, "__struct_fields__"):
            return _reduce_struct(cls, annotations)
        make, arguments, (attributes, slots), *rest = super().reducer_override(cls)
        for name, value in list(attributes.items()):
            is_variant = name.endswith(":once")  # the worker's store adds these itself
            if name in CACHES or is_variant or type(value).__name__ == "StateAttribute":
                del attributes[name]
            elif type(value).__name__ == "LargeAttribute":  # the store has put it there
                attributes[name] = getattr(cls, name)
                if attributes[name] is value:  # it hides no default
                    del attributes[name]
        if vars(cls).get("__slots__") and isinstance(arguments[3], dict):
            arguments[3]["__slots__"] = vars(cls)["__slots__"]  # they cannot be added afterwards
        return make, arguments, (attributes, slots), *rest


def dump_definition(definitions: Definitions, target: object) -> tuple[bytes, dict[str, bool]]:
    """Return the pickle of a class or a function, and the globals that it names."""
    pickler = MainPickler(definitions, target)
    return pickler.data_of(target), pickler.named


def dump_global(definitions: Definitions, name: str, value: object) -> bytes:
    pickler = MainPickler(definitions)
    if isinstance(value, ModuleType) and value.__name__ != "__main__":
        value = _ModuleWithParts(value.__name__, definitions.attribute_names)
    data = pickler.data_of(value)
    definitions.share_globals(pickler.named, name)
    return data


class _ModuleWithParts:
    """Pickles as a module, with the submodules that some code may reach through it."""

    def __init__(self, name: str, attribute_names: set[str]) -> None:
        inner = [each for each in list(sys.modules) if each.startswith(f"{name}.")]
        parts = [e for e in inner if attribute_names.issuperset(e[len(name) + 1 :].split("."))]
        self.names = [name, *sorted(parts)]

    def __reduce__(self) -> tuple[object, ...]:
        return _import_all, (self.names,)


def _import_all(names: list[str]) -> ModuleType:
    for name in names[1:]:
        with contextlib.suppress(ImportError):  # the code may mean another attribute of that name
            importlib.import_module(name)
    return importlib.import_module(names[0])


def _namespace() -> dict[str, object]:
    return vars(sys.modules["__main__"])


def _codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_within(constant)


def _new_function(code: CodeType) -> FunctionType:
    return FunctionType(code, _namespace(), closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(
    function: FunctionType, state: tuple[dict[str, object], dict[int, object]]
) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    for index, value in state[1].items():
        (function.__closure__ or ())[index].cell_contents = value


def _cached(function: Callable[..., object], options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(function)


def _reduce_method(held: Any) -> tuple[object, ...]:
    """Reduce what a decorator has made of a method, with its options and without its caches."""
    kept = ("_reactor_options", "attrname")
    state = {name: value for name, value in vars(held).items() if name in kept}
    if isinstance(held, functools.singledispatchmethod):
        return _new_dispatcher, (held.func, dict(held.dispatcher.registry)), state
    if isinstance(held, functools.partialmethod):
        make = functools.partial(functools.partialmethod, **held.keywords)
        return make, (held.func, *held.args), state
    is_property = isinstance(held, functools.cached_property)
    return type(held), (held.func if is_property else held.__func__,), state


def _new_dispatcher(default: Any, variants: dict[type, Any]) -> object:
    dispatcher: Any = functools.singledispatchmethod(default)
    for kind, variant in variants.items():
        dispatcher.register(kind, variant)
    return dispatcher


def _reduce_struct(cls: Any, annotations: dict[str, object]) -> tuple[object, ...]:
    import msgspec

    names, defaults = cls.__struct_fields__, cls.__struct_defaults__
    padded: list[Any] = [msgspec.NODEFAULT] * (len(names) - len(defaults)) + list(defaults)
    fields = {}
    for name, key, default in zip(names, cls.__struct_encode_fields__, padded, strict=True):
        if name in annotations:
            is_factory = type(default).__name__ == "Factory"
            options = {"default_factory": default.factory} if is_factory else {"default": default}
            fields[name] = {"name": key, **({} if default is msgspec.NODEFAULT else options)}
    generated = ("__struct", "__msgspec", "__slots__", "__match_args__", "__annot", "_abc")
    namespace = {
        name: value
        for name, value in vars(cls).items()
        if name not in (*names, "__dict__", "__weakref__") and not name.startswith(generated)
    }
    namespace |= {"__annotations__": annotations, "__qualname__": cls.__qualname__}
    options = {name: getattr(cls.__struct_config__, name) for name in STRUCT_OPTIONS}
    options["kw_only"] = not fields.keys() <= set(cls.__match_args__)
    return _new_struct, (type(cls), cls.__name__, cls.__bases__, namespace, fields, options)


def _new_struct(
    metaclass: Any,
    name: str,
    bases: tuple[type, ...],
    namespace: dict[str, object],
    fields: dict[str, dict[str, Any]],
    options: dict[str, object],
) -> object:
    import msgspec

    defaults = {field: msgspec.field(**given) for field, given in fields.items()}
    return metaclass(name, bases, namespace | defaults, **options)
