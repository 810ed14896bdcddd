"""The layouts of Pydantic 2 models and dataclasses, and what Pydantic's annotations stand for.

Pydantic is never imported. A class of its own shows that the program has imported it.
"""

from __future__ import annotations

import contextlib
import copy
import datetime
import inspect
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args

from reactor._values.classes import DataclassLayout, Layout
from reactor._values.model_state import ModelStates
from reactor._values.refusal import Refusal
from reactor._values.signatures import Annotation, either, own_annotation

# The attributes in which an instance keeps all its data.
SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
# Names that Pydantic offers as annotations, and whose values are of another class.
STAND_INS: dict[str, Annotation] = {
    "EmailStr": str,
    **dict.fromkeys(["PastDate", "FutureDate"], datetime.date),
    **{f"{kind}Datetime": datetime.datetime for kind in ("Aware", "Naive", "Past", "Future")},
    **dict.fromkeys(["Json", "JsonValue", "ImportString", "SkipValidation"], Any),
}
CONVERTING_VALIDATORS = ("AfterValidator", "PlainValidator")
COLLECTIONS: tuple[type, ...] = (tuple, list, set, frozenset)
FACTORY_RESULTS = ((uuid.uuid4, uuid.UUID), (time.time, float))


class ModelLayout(Layout):
    """The layout of a `BaseModel`. Its `names` are its fields, and then its private attributes."""

    def __init__(self, cls: Any) -> None:
        if not cls.__pydantic_complete__:  # it names a class that was defined after it
            cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
        self.fields: dict[str, Any] = dict(cls.model_fields)
        self.privates: dict[str, Any] = dict(cls.__private_attributes__)
        super().__init__(cls, [*self.fields, *self.privates])
        self.config: dict[str, object] = cls.model_config
        self.origin: Any = cls.__pydantic_generic_metadata__["origin"] or cls
        self.is_root: bool = cls.__pydantic_root_model__
        self.allows_extras = self.config.get("extra") == "allow"
        self.forbids_unknown = self.config.get("extra") == "forbid"
        self.known_attributes |= set(SLOTS)
        self.other_slots = self.unknown_slots()
        self.suits_msgspec = False
        for name, each in (self.fields | self.privates).items():
            if each.default_factory is not None:
                self.factories[name] = each.default_factory
            elif not _is_undefined(each.default):
                self.defaults[name] = each.default
        # Pydantic wraps the hook, or supplies one, to give private attributes their defaults.
        hook = inspect.unwrap(cls.model_post_init)
        self.hook = None if _is_pydantics(hook) else hook
        decorators = cls.__pydantic_decorators__
        self.field_validators = [*decorators.field_validators.values()]
        self.field_validators += decorators.validators.values()
        self.model_validators = [*decorators.model_validators.values()]
        self.model_validators += decorators.root_validators.values()
        self.has_own_init = not _is_pydantics(cls.__init__)
        self.initializers = [each.func for each in self.field_validators + self.model_validators]
        self.initializers += [cls.__init__] * self.has_own_init
        self.states: ModelStates = ModelStates(self)

    def items_of(self, value: object) -> Iterable[tuple[str, str, object]]:
        return [(key, key, item) for key, item in self.states.state_of(value).items()]

    def restored(self, fields: dict[str, object]) -> object:
        return self.states.model_from(dict(fields))

    def is_plain_field(self, name: str) -> bool:
        """Return whether it is a field with no descriptor, which a deprecated field has."""
        return name in self.fields and inspect.getattr_static(self.cls, name, None) is None

    def is_variant(self, cls: type) -> bool:
        """Return whether `cls` is the same generic model, with whatever type arguments."""
        generic = getattr(cls, "__pydantic_generic_metadata__", None)
        return cls is self.origin or (generic is not None and generic["origin"] is self.origin)

    def variant_called(self, name: object) -> type:
        """Return the variant of that name if this process has made it, or else the class itself."""
        pending: list[type] = [] if name is None else [self.origin]
        for cls in pending:
            if cls.__name__ == name:
                return cls
            pending += filter(self.is_variant, type.__subclasses__(cls))
        return self.cls

    def field_default(self, name: str, earlier: dict[str, object]) -> object:
        """Return a new default for a field. Its factory may read the `earlier` fields."""
        field = self.fields[name]
        if field.is_required():
            raise Refusal(f"Object missing required field `{name}`")
        return _default_of(field, earlier, self.config)

    def add_privates(self, model: Any, names: list[str]) -> None:
        """Give a model the private attributes that the class has gained since it was encoded.

        The hook may be what sets them. It runs on a copy, as it has already had its effect on the
        rest of the model.
        """
        privates = model.__pydantic_private__
        for name in names:
            if name in self.defaults or name in self.factories:
                privates[name] = _default_of(self.privates[name], vars(model) | privates, {})
        if self.hook is not None:
            twin = copy.deepcopy(model)
            self.hook(twin, None)
            made = twin.__pydantic_private__
            privates.update({name: made[name] for name in names if name in made})

    def copy_state(self, source: object, target: object) -> None:
        for name in SLOTS[:2] if self.is_root else SLOTS:
            self.assign(target, name, getattr(source, name))

    def annotation_of(self, name: str) -> Annotation:
        """Return a field's or a private attribute's annotation, with type arguments filled in."""
        if name in self.fields:
            found = self.fields[name].annotation
            # A generic model that refers to itself has only a placeholder there.
            if "PydanticRecursiveRef" not in repr(found):
                return found
        return _declared(self.cls, name)

    def annotation_of_extras(self) -> Annotation:
        arguments = get_args(_declared(self.cls, "__pydantic_extra__"))
        return arguments[1] if len(arguments) == 2 else Any

    def unchecked_classes(self, name: str) -> list[type]:
        """Return classes that Pydantic puts in a field whatever its annotation, as far as known.

        It checks neither a default, as in `id: str = Field(default_factory=uuid4)`, nor what a
        validator returns.
        """
        factory, default = self.factories.get(name), type(self.defaults.get(name))
        found = [each for each in COLLECTIONS if each in (default, factory)]
        found += [made for known, made in FACTORY_RESULTS if known is factory]
        return found + conversions_in(self.fields[name].metadata if name in self.fields else ())

    def may_alter(self, name: str) -> bool:
        """Return whether code of the class may change a field after its constraints are checked."""
        if self.hook is not None or self.has_own_init or name not in self.fields:
            return True
        if self.config.get("str_to_lower") or self.config.get("str_to_upper"):
            return True
        own = [each for each in self.field_validators if {name, "*"} & set(each.info.fields)]
        return any(each.info.mode != "before" for each in own + self.model_validators)


class PydanticDataclassLayout(DataclassLayout):
    """The layout of a Pydantic dataclass, in which a `Field(...)` may stand for a default."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.config: dict[str, object] = getattr(cls, "__pydantic_config__", {})
        self.fields: dict[str, Any] = {
            name: each for name, each in self.defaults.items() if type(each).__name__ == "FieldInfo"
        }
        for name, field in self.fields.items():
            del self.defaults[name]
            if field.default_factory is not None:
                self.factories[name] = field.default_factory
            elif not field.is_required():
                self.defaults[name] = field.default

    def default_for(self, made: object, name: str) -> object:
        if name not in self.fields:
            return super().default_for(made, name)
        earlier = {each: getattr(made, each) for each in self.names if hasattr(made, each)}
        return _default_of(self.fields[name], earlier, self.config)


def pydantic_layout(cls: type) -> Layout | None:
    """Return the layout of a class that has a Pydantic validator, if it is a record class."""
    if hasattr(cls, "__dataclass_fields__"):
        return PydanticDataclassLayout(cls)
    base = model_base()
    return ModelLayout(cls) if base and issubclass(cls, base) and cls is not base else None


def model_base() -> type | None:
    """Return `BaseModel`, or None if the program has not imported it."""
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None)


def stand_in_for(annotation: Annotation) -> Annotation | None:
    """Return the real annotation for a name of Pydantic's such as `EmailStr`, or else None."""
    if not _is_pydantics(annotation):
        return None
    name = str(getattr(annotation, "__name__", ""))
    if name.startswith("IPvAny"):
        classes = vars(sys.modules["ipaddress"])
        return either(*[classes[name.replace("Any", version)] for version in "46"])
    return STAND_INS.get(name)


def conversions_in(metadata: Iterable[Any]) -> list[type]:
    """Return the classes used as validators, as in `Annotated[HttpUrl, AfterValidator(str)]`."""
    validators = [each for each in metadata if type(each).__name__ in CONVERTING_VALIDATORS]
    return [each.func for each in validators if isinstance(each.func, type)]


def _is_pydantics(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("pydantic.")


def _is_undefined(default: object) -> bool:
    return type(default).__name__ == "PydanticUndefinedType"


def _default_of(field: Any, earlier: dict[str, object], config: dict[str, object]) -> object:
    """Return a new default for a field or a private attribute, as Pydantic would make it."""
    factory = field.default_factory
    if factory is None:
        value = copy.deepcopy(field.default)
    elif getattr(field, "default_factory_takes_validated_data", False):
        value = factory(earlier)
    else:
        value = factory()
    validates = getattr(field, "validate_default", None)
    if validates or (validates is None and config.get("validate_default")):
        annotation: Annotation = Annotated[(field.annotation or Any, None, *field.metadata)]
        with contextlib.suppress(Exception):  # it may need the model's own settings
            return sys.modules["pydantic"].TypeAdapter(annotation).validate_python(value)
    return value


def _declared(cls: type, name: str) -> Annotation:
    """Return a name's annotation in the class that declares it, as it applies to `cls`."""
    between: list[type] = []
    for base in cls.__mro__:
        found = None if _is_pydantics(base) else own_annotation(base, name)
        if found is not None:
            fields = getattr(base, "__pydantic_fields__", {})
            found = fields[name].annotation if name in fields else found
            for variables in _type_arguments(between[::-1]):
                found = sys.modules["pydantic._internal._generics"].replace_types(found, variables)
            return found
        between.append(base)
    return Any


def _type_arguments(classes: list[type]) -> Iterator[dict[object, object]]:
    """Yield what the type variables stand for in each class that gives a generic model some."""
    for cls in classes:
        generic = vars(cls).get("__pydantic_generic_metadata__")
        if generic and generic["origin"]:
            variables = generic["origin"].__pydantic_generic_metadata__["parameters"]
            yield dict(zip(variables, generic["args"], strict=False))
