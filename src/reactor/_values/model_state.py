"""All that an instance of a Pydantic model holds, as one dict, which is called its *state*.

A model is not dumped and validated again. Validators and serializers need not be idempotent or the
reverse of one another, and a dump leaves out private attributes, excluded fields and the set of
fields that were given. The state has these keys:

| Key | Value |
|---|---|
| a field's name, never its alias | the field |
| a private attribute's name | the attribute |
| an extra's name, after `EXTRA_PREFIX` if it could be taken for another key | the extra |
| `UNSET_KEY` | the keys that `model_fields_set` lacks, and the private attributes with no value |
| `SET_KEY` | the names in `model_fields_set` that are neither fields nor extras |
| `CLASS_NAME_KEY` | a generic model's class, if the annotation has other type arguments |

The last three are the *markers*. Each is one string, and is left out if it would be empty. These
keys are stored in databases and sent between nodes: never change one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from reactor._values import primitives
from reactor._values.refusal import Refusal

if TYPE_CHECKING:
    from reactor._values.models import ModelLayout

UNSET_KEY, SET_KEY, CLASS_NAME_KEY, EXTRA_PREFIX = "$pyunset", "$pyset", "$pytype", "$pyextra:"
MARKERS = frozenset({UNSET_KEY, SET_KEY, CLASS_NAME_KEY})
RESERVED_PREFIXES = ("_", "$py")
_MISSING = object()
_NO_NAMES: frozenset[str] = frozenset()
_new = object.__new__


class ModelStates:
    """Takes the instances of one model apart, and makes them again. Any thread may use it."""

    def __init__(self, layout: ModelLayout) -> None:
        self.layout = layout
        self.cls = layout.cls
        self.fields = tuple(layout.fields)
        self.privates = tuple(layout.privates)
        self.names = frozenset(layout.names)
        self.quoted = {name: marker_of([name]) for name in layout.names}
        self.allows_extras = layout.allows_extras
        self.is_root = layout.is_root

    def state_of(self, model: object) -> dict[str, object]:
        attributes = primitives.get_attribute(model, "__dict__")
        given = primitives.get_attribute(model, "__pydantic_fields_set__")
        state: dict[str, object] = {}
        unset: list[str] = []
        for name in self.fields:
            item = attributes.get(name, _MISSING)
            if item is not _MISSING:
                state[name] = item
            if name not in given:
                unset.append(self.quoted[name])
        extras = primitives.get_attribute(model, "__pydantic_extra__")
        is_irregular = bool(extras) or len(given) + len(unset) != len(self.fields)
        privates = primitives.get_attribute(model, "__pydantic_private__")
        for name in self.privates:
            if privates and name in privates:
                state[name] = privates[name]
            else:
                unset.append(self.quoted[name])
        if privates and not self.names.issuperset(privates):
            raise Refusal(f"a {self.cls.__name__} has a private attribute that it does not declare")
        if is_irregular:
            self.add_extras(state, unset, extras or {}, given)
        if unset:
            state[UNSET_KEY] = " ".join(unset)
        return state

    def add_extras(
        self, state: dict[str, object], unset: list[str], extras: dict[str, object], given: set[str]
    ) -> None:
        for name, item in extras.items():
            if type(name) is not str:
                raise Refusal(f"the name of an extra field is a {type(name).__name__}, not a str")
            key = name if self.extra_name(name) == name else EXTRA_PREFIX + name
            state[key] = item
            if name not in given:
                unset.append(marker_of([key]))
        others = given.difference(self.fields, extras)
        if others:
            state[SET_KEY] = marker_of(sorted(others))

    def extra_name(self, key: str) -> str | None:
        """Return the name of the extra that a key stands for, or None if it stands for none."""
        if key.startswith(EXTRA_PREFIX):
            return key[len(EXTRA_PREFIX) :]
        is_reserved = key in self.names or key.startswith(RESERVED_PREFIXES)
        return key if self.allows_extras and not is_reserved else None

    def model_from(self, state: dict[str, object]) -> object:
        """Make an instance, and use up `state`. What the state lacks gets its default."""
        unset = names_in(state.pop(UNSET_KEY, None))
        attributes: dict[str, object] = {}
        given: set[str] = set()
        for name in self.fields:
            item = state.pop(name, _MISSING)
            if item is _MISSING:
                item = self.layout.field_default(name, attributes)
            elif name not in unset:
                given.add(name)
            attributes[name] = item
        privates: dict[str, object] | None = None
        missing: list[str] = []
        if self.privates:
            privates = {}
            for name in self.privates:
                if name in state:
                    privates[name] = state.pop(name)
                elif name not in unset:
                    missing.append(name)
        cls = self.cls
        extras: dict[str, object] | None = {} if self.allows_extras else None
        if state:
            cls = self.layout.variant_called(state.get(CLASS_NAME_KEY))
            extras = self.extras_in(state, unset, given) or extras
        model: object = _new(cls)
        primitives.set_attribute(model, "__dict__", attributes)
        primitives.set_attribute(model, "__pydantic_fields_set__", given)
        if not self.is_root:  # a root model has these two as attributes of its class
            primitives.set_attribute(model, "__pydantic_extra__", extras)
        if privates is not None or not self.is_root:
            primitives.set_attribute(model, "__pydantic_private__", privates)
        if missing:
            self.layout.add_privates(model, missing)
        return model

    def extras_in(
        self, state: dict[str, object], unset: frozenset[str], given: set[str]
    ) -> dict[str, object]:
        """Return the extras in what is left of a state, and add their names to `given`."""
        extras = {}
        given.update(names_in(state.get(SET_KEY)))
        for key, item in state.items():
            name = self.extra_name(key)
            if name is not None:
                extras[name] = item
                if key not in unset:
                    given.add(name)
        return extras


def marker_of(names: Iterable[str]) -> str:
    """Return names as one string. Code that keeps unknown fields would look inside a list."""
    return " ".join([quote(name, "$:", errors="surrogatepass") for name in names])


def names_in(marker: object) -> frozenset[str]:
    """Reverse `marker_of`. A marker that is None names nothing."""
    if marker is None:
        return _NO_NAMES
    if type(marker) is not str:
        raise Refusal(f"a model's list of fields is a {type(marker).__name__}, not a str")
    names = marker.split(" ")
    if "%" in marker:
        names = [unquote(name, errors="surrogatepass") for name in names]
    return frozenset(names)
