"""The fields of record classes: Structs, dataclasses and attrs classes.

`models` has the layouts of Pydantic's classes. To support another kind of record class, subclass
`Layout` and add the subclass to `_layout_of`.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID

from msgspec import NODEFAULT, UNSET, Struct, structs

from reactor._values.arrays import is_array, is_same_array

if TYPE_CHECKING:
    from reactor._values.model_state import ModelStates

CACHED_HASH = "_attrs_cached_hash"
BOOKKEEPING = frozenset({"__orig_class__", CACHED_HASH})  # attributes that are not data
MUTABLE = frozenset({list, dict, set, bytearray})
COMMON_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, tuple, datetime, Decimal, UUID}
)
CONTAINERS = (list, tuple, dict, set, frozenset)


class Layout:
    """The fields of one record class, and how to make an instance with given values in them."""

    def __init__(self, cls: type, names: Collection[str]) -> None:
        self.cls = cls
        self.names = tuple(names)
        self.keys = self.names  # the fields' names in the encoding
        self.known_attributes = BOOKKEEPING.union(names)
        self.defaults: dict[str, object] = {}
        self.factories: dict[str, Callable[..., object]] = {}
        self.computed: set[str] = set()  # fields that `__init__` does not take
        self.hook: Callable[..., object] | None = None  # the class's `__post_init__`
        self.runs_code = False  # whether decoding an instance runs a hook or a validator
        self.initializers: list[object] = []  # other code that runs when the class is called
        self.states: ModelStates | None = None  # for a model, which holds more than its `names`
        self.other_slots: list[str] = []  # slots that are not fields
        # Whether msgspec's own encoding keeps all of an instance.
        self.suits_msgspec = not issubclass(cls, CONTAINERS)
        # The options of a Struct.
        self.omits_defaults = self.is_array = self.forbids_unknown = False
        self.tag_field: str | None = None
        self.tag: str | int | None = None

    def unknown_slots(self) -> list[str]:
        return [
            name
            for base in self.cls.__mro__
            if "__slots__" in vars(base)
            for name, each in vars(base).items()
            if type(each) is types.MemberDescriptorType and name not in self.known_attributes
        ]

    def items_of(self, value: object) -> Iterable[tuple[str, str, object]]:
        """Return the name, the key and the value of each field. One with no value has `UNSET`."""
        values = [getattr(value, name, UNSET) for name in self.names]
        return zip(self.names, self.keys, values, strict=True)

    def restored(self, fields: dict[str, object]) -> object:
        """Make an instance from the names and values of `items_of`, running as little as can be."""
        self.check_complete(fields)
        return self.blank({each: fields[each] for each in self.names if each in fields})

    def build(self, fields: dict[str, Any]) -> object:
        """Make an instance as msgspec would, and then undo the hook's changes to the given fields.

        The hook still validates the instance and makes the attributes that are not fields. But the
        values passed through the hook and any converters before they were encoded, and a second
        pass could change them again.
        """
        self.check_complete(fields)
        if self.hook is None:
            return self.create(fields)
        copies = {}
        for name, each in fields.items():
            if type(each) in COMMON_IMMUTABLE:
                continue
            if type(each) in MUTABLE:
                copies[name] = each.copy()
            elif is_array(each):
                copies[name] = each.copy("K")
        made = self.create(fields)
        for name, value in fields.items():
            is_edited = name in copies and _is_edited(copies[name], value)
            self.assign(made, name, copies[name] if is_edited else value)
        return made

    def check_complete(self, fields: dict[str, object]) -> None:
        for name in self.names:
            is_optional = name in self.defaults or name in self.factories or name in self.computed
            if name not in fields and not is_optional:
                raise TypeError(f"Object missing required field `{name}`")

    def create(self, fields: dict[str, object]) -> object:
        """Make an instance and run its validators and its hook."""
        made = self.blank(fields)
        self.finish(made)
        return made

    def blank(self, fields: dict[str, object]) -> object:
        """Make an instance with these fields and the defaults of the others, running no hook."""
        made: object = object.__new__(self.cls)
        for name in self.names:
            if name in fields:
                self.assign(made, name, fields[name])
            elif name in self.defaults or name in self.factories:
                self.assign(made, name, self.default_for(made, name))
        return made

    def default_for(self, made: object, name: str) -> object:
        return self.defaults[name] if name in self.defaults else self.factories[name]()

    def finish(self, made: object) -> None:
        """Run the validators and the hook on an instance from `blank`."""
        if self.hook is not None:
            self.hook(made)

    def assign(self, made: object, name: str, value: object) -> None:
        """Set a field, even if the class is frozen."""
        object.__setattr__(made, name, value)

    def copy_state(self, source: object, target: object) -> None:
        """Give `target` the fields and the other attributes of `source`, frozen or not."""
        if hasattr(target, "__dict__"):
            vars(target).clear()
            vars(target).update(vars(source))
        for name in self.names:
            if hasattr(source, name):
                self.assign(target, name, getattr(source, name))


class StructLayout(Layout):
    """The layout of a `msgspec.Struct`."""

    def __init__(self, cls: type[Struct]) -> None:
        super().__init__(cls, cls.__struct_fields__)
        config, self.keys = cls.__struct_config__, cls.__struct_encode_fields__
        # Not `structs.fields`, which fails on an annotation that only a type checker can resolve.
        for name, default in zip(self.names[::-1], cls.__struct_defaults__[::-1], strict=False):
            if type(default).__name__ == "Factory" and type(default).__module__ == "msgspec._core":
                self.factories[name] = default.factory
            elif default is not NODEFAULT:
                self.defaults[name] = default
        self.hook = getattr(cls, "__post_init__", None)
        self.runs_code = self.hook is not None
        self.omits_defaults, self.is_array = config.omit_defaults, config.array_like
        self.forbids_unknown = config.forbid_unknown_fields
        self.tag_field, self.tag = config.tag_field, config.tag

    def create(self, fields: dict[str, object]) -> object:
        return self.cls(**fields)

    def blank(self, fields: dict[str, object]) -> object:
        """Fall back to `build`, because msgspec cannot make a Struct without running its hook."""
        return self.build(fields)

    def assign(self, made: Any, name: str, value: object) -> None:
        structs.force_setattr(made, name, value)


class DataclassLayout(Layout):
    """The layout of a dataclass."""

    def __init__(self, cls: Any) -> None:
        fields = dataclasses.fields(cls)
        super().__init__(cls, [each.name for each in fields])
        for each in fields:
            if each.default is not dataclasses.MISSING:
                self.defaults[each.name] = each.default
            elif each.default_factory is not dataclasses.MISSING:
                self.factories[each.name] = each.default_factory
        self.computed = {each.name for each in fields if not each.init}
        # The value of an `InitVar` is not kept, so the hook gets its default. Without a default,
        # the hook is not run.
        self.hook_arguments = [
            each.default
            for each in cls.__dataclass_fields__.values()
            if each._field_type.name == "_FIELD_INITVAR"
        ]
        if not any(each is dataclasses.MISSING for each in self.hook_arguments):
            self.hook = getattr(cls, "__post_init__", None)
        self.runs_code = hasattr(cls, "__post_init__")
        self.other_slots = self.unknown_slots()
        self.suits_msgspec &= not self.other_slots

    def finish(self, made: object) -> None:
        if self.hook is not None:
            self.hook(made, *self.hook_arguments)


class AttrsLayout(Layout):
    """The layout of an attrs class."""

    def __init__(self, cls: Any) -> None:
        self.attrs = attrs = sys.modules["attr"]
        self.fields = {each.name: each for each in cls.__attrs_attrs__}
        super().__init__(cls, list(self.fields))
        for name, each in self.fields.items():
            if isinstance(each.default, attrs.Factory):
                self.factories[name] = each.default.factory
            elif each.default is not attrs.NOTHING:
                self.defaults[name] = each.default
        self.computed = {name for name, each in self.fields.items() if not each.init}
        self.hook = getattr(cls, "__attrs_post_init__", None)
        self.runs_code = bool(self.hook) or any(each.validator for each in self.fields.values())
        hashing = getattr(cls.__hash__, "__code__", None)
        self.caches_hash = hashing is not None and CACHED_HASH in hashing.co_names
        # msgspec leaves out a private field, and does not make room for a cached hash.
        is_public = not any(name.startswith("_") for name in self.names)
        self.suits_msgspec &= is_public and not self.caches_hash

    def blank(self, fields: dict[str, object]) -> object:
        made = super().blank(fields)
        if self.caches_hash:
            self.assign(made, CACHED_HASH, None)
        return made

    def default_for(self, made: object, name: str) -> object:
        field = self.fields[name]
        takes_self = name in self.factories and field.default.takes_self
        value = self.factories[name](made) if takes_self else super().default_for(made, name)
        return field.converter(value) if _is_simple_converter(field.converter) else value

    def finish(self, made: object) -> None:
        for name, field in self.fields.items():
            if field.validator and hasattr(made, name) and not self.attrs.validators.get_disabled():
                field.validator(made, field, getattr(made, name))
        super().finish(made)


def _is_edited(before: object, after: object) -> bool:
    if type(before) not in MUTABLE:
        return not is_same_array(before, after)
    try:
        return before != after
    except ValueError:  # an array within it has been replaced, and `!=` has no truth value
        return True


def _is_simple_converter(converter: object) -> bool:
    return callable(converter) and not hasattr(converter, "takes_field")


def _layout_of(cls: type) -> Layout | None:
    """Return the layout of a class, or None if it is not a record class."""
    if issubclass(cls, Struct):
        return StructLayout(cls)
    if hasattr(cls, "__pydantic_validator__"):
        from reactor._values.models import pydantic_layout  # which imports this module

        return pydantic_layout(cls)
    if dataclasses.is_dataclass(cls):
        return DataclassLayout(cls)
    return AttrsLayout(cls) if hasattr(cls, "__attrs_attrs__") else None


layout_of: Callable[[type], Layout | None] = functools.lru_cache(4096)(_layout_of)


def other_attributes(value: object, known: frozenset[str]) -> dict[str, object]:
    """Return the instance's attributes that are neither `known` nor cached properties."""
    return {
        name: each
        for name, each in getattr(value, "__dict__", {}).items()
        if name not in known
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
