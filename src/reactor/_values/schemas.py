"""Building the shape of an annotation, and finding what is known in advance about its values."""

from __future__ import annotations

import collections
import enum
import typing
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypeVar, get_args, get_origin

import msgspec

from reactor._values import constraints
from reactor._values.arrays import numpy_base
from reactor._values.classes import Layout, layout_of
from reactor._values.containers import CollectionShape, MappingShape, TupleShape
from reactor._values.library_shapes import ArrayShape, CheckedShape, ModelShape, WrapperShape
from reactor._values.models import (
    ModelLayout,
    PydanticDataclassLayout,
    conversions_in,
    stand_in_for,
)
from reactor._values.plain import PlainForm
from reactor._values.records import RecordField, RecordShape, TypedDictShape
from reactor._values.shapes import (
    ATOMS,
    SCALARS,
    AnyShape,
    ChoiceShape,
    ConstrainedShape,
    InstanceShape,
    ScalarShape,
    Shape,
)
from reactor._values.signatures import (
    UNIONS,
    Annotation,
    annotations_of_fields,
    either,
    substituted,
    variables_of,
)
from reactor._values.unions import UnionShape
from reactor._values.variation import CONSTANT_FACTORIES
from reactor._values.wrappers import wrapper_of

# msgspec treats these as custom classes, and does not decode their items by the annotation.
LOOSE_COLLECTIONS = (abc.Iterable, abc.Container, abc.Reversible)
COLLECTIONS = (
    *(list, tuple, set, frozenset, collections.deque, abc.Sequence, abc.MutableSequence),
    *(abc.Collection, abc.Set, abc.MutableSet, *LOOSE_COLLECTIONS),
)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, abc.Mapping, abc.MutableMapping)
QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")


class FieldRules(NamedTuple):
    """What the Pydantic model around an annotation adds to its meaning."""

    has_enum_values: bool = False  # an enum's value may stand in place of its member
    checks_constraints: bool = False
    regex_engine: object = None


class Schema:
    """The shape of one annotation, with the facts that let its codec skip work."""

    def __init__(self, annotation: Annotation, plain: PlainForm) -> None:
        self.plain = plain
        self.anything = AnyShape(plain, (), "Any")
        # The shapes that may refer to themselves. It is no dict, as `Annotated` may be unhashable.
        self.known_shapes: list[tuple[Annotation, FieldRules, Shape]] = []
        self.rules = FieldRules()  # for the annotation whose shape is being built
        self.layouts: list[Layout] = []  # of the record classes at any depth
        # Whether decoding runs a hook or checks a constraint, so that only a round trip shows
        # that a value is kept.
        self.needs_round_trip = False
        # Whether an identical copy may encode to other bytes, as a set in another order does.
        self.may_reorder = False
        self.suits_msgspec = True  # whether msgspec's decoder, if any, follows the annotation
        self.is_always_exact = False  # whether it names a class that msgspec cannot decode
        # Whether the exact form may change a value even though its parts have the right classes.
        self.doubts_exact = False
        # The unions whose members may have trees that look alike.
        self.ambiguous_unions: list[tuple[UnionShape, Annotation]] = []
        self.shape = self.shape_of(annotation)
        self.needs_round_trip |= self.is_always_exact and self.doubts_exact
        for union, members in self.ambiguous_unions:
            if not self.suits_msgspec or natural_decoder(members) is None:
                union.use_names()

    def shape_of(self, annotation: Annotation) -> Shape:
        members = self.members_of(annotation)
        if any(each is Any for each in members):
            return self.anything
        if (
            len(members) == 1
            and get_origin(members[0]) is not Literal
            and not _is_alias(annotation)
        ):
            return self.of_member(members[0])
        if (known := self.known_shape(annotation)) is not None:
            return known
        union = UnionShape(self.plain)
        self.remember(annotation, union)
        self.fill_union(union, members)
        return union

    def known_shape(self, annotation: Annotation) -> Shape | None:
        for known, rules, shape in self.known_shapes:
            if known == annotation and (rules == self.rules or isinstance(shape, ModelShape)):
                return shape
        return None

    def remember(self, annotation: Annotation, shape: Shape) -> None:
        self.known_shapes.append((annotation, self.rules, shape))

    def shape_under(self, rules: FieldRules, annotation: Annotation) -> Shape:
        outer, self.rules = self.rules, rules
        shape = self.shape_of(annotation)
        self.rules = outer
        return shape

    def model_constraints(self, annotation: Annotation) -> tuple[constraints.Constraint, ...]:
        """Return the constraints of Pydantic that apply to an `Annotated` at this place."""
        metadata = get_args(annotation)[1:] if self.rules.checks_constraints else ()
        return constraints.constraints_in(metadata, self.rules.regex_engine)

    def members_of(self, annotation: Annotation) -> list[Annotation]:
        """Return the alternatives of an annotation, without wrappers that do not affect values."""
        origin, arguments = _origin_of(annotation), get_args(annotation)
        if origin in UNIONS:
            return [member for each in arguments for member in self.members_of(each)]
        if isinstance(annotation, TypeVar):
            self.suits_msgspec &= not annotation.__constraints__
            return self.members_of(substituted(annotation, {}))
        if isinstance(annotation, NewType):
            return self.members_of(annotation.__supertype__)
        if (real := stand_in_for(annotation)) is not None:
            self.is_always_exact = True
            return self.members_of(real)
        if _is_alias(annotation):
            given = dict(zip(origin.__type_params__, arguments, strict=False))
            return self.members_of(substituted(origin.__value__, given))
        if origin is Annotated and not _constraints_of(annotation):
            converted = [x for x in conversions_in(arguments[1:]) if self.lacks(arguments[0], x)]
            if converted:
                self.is_always_exact = True
                return self.members_of(either(arguments[0], *converted))
        is_remark = origin is Annotated and not (
            _constraints_of(annotation) or self.model_constraints(annotation)
        )
        if is_remark or _qualifier_of(annotation):
            return self.members_of(arguments[0]) if arguments else [Any]
        if getattr(origin, "_is_protocol", False):
            self.suits_msgspec = False
            return [Any]
        if annotation is None:
            return [type(None)]
        if annotation is msgspec.UnsetType:
            return []
        if self.rules.has_enum_values:
            choices = origin if isinstance(origin, enum.EnumType) else arguments
            kinds = [type(each.value) for each in choices if isinstance(each, enum.Enum)]
            if kinds:
                return [annotation, *dict.fromkeys(kinds)]
        is_known = isinstance(origin, type) or origin is Literal or origin is Annotated
        return [annotation if is_known and annotation is not object else Any]

    def fill_union(self, union: UnionShape, members: list[Annotation]) -> None:
        shapes, marks = [], []
        for member in members:
            parts = (
                self.of_literal(member)
                if get_origin(member) is Literal
                else [self.of_member(member)]
            )
            shapes += parts
            marks += [_mark_of(member)] * len(parts)
        union.set_members(shapes, marks)
        self.doubts_exact |= len({kind.__name__ for kind in union.kinds}) < len(set(union.kinds))
        # msgspec 0.23 corrupts its memory if a union has a fixed tuple beside a constraint.
        has_tuple = any(isinstance(each, TupleShape) and each.cls is tuple for each in shapes)
        if has_tuple and any(isinstance(each, ConstrainedShape) for each in shapes):
            self.suits_msgspec = False
        others = [each for each in shapes if each.kinds != (type(None),)]
        if len(others) > 1 or any(
            isinstance(each, ChoiceShape) and each.is_enum for each in others
        ):
            self.ambiguous_unions.append((union, either(*members)))
        if len(others) > 1 and any(
            isinstance(x, CollectionShape) and str in x.kinds for x in others
        ):
            union.use_names()  # a string is a `Sequence`, and is also the tree of a date

    def of_literal(self, literal: Annotation) -> list[Shape]:
        """Return a shape for each class among the values of a `Literal`."""
        by_class = collections.defaultdict(list)
        for each in get_args(literal):
            by_class[type(each)].append(each)
        return [self.of_choice(cls, allowed) for cls, allowed in by_class.items()]

    def of_choice(self, cls: type, allowed: list[object] | None) -> Shape:
        if issubclass(cls, enum.Enum):
            self.doubts_exact |= any(type(each.value) not in (int, str) for each in cls)
        else:
            self.doubts_exact |= cls not in ATOMS
        return ChoiceShape(self.plain, cls, allowed)

    def of_member(self, annotation: Annotation) -> Shape:
        """Return the shape of an annotation that is not a union."""
        origin, arguments = _origin_of(annotation), get_args(annotation)
        if origin is Annotated and not _constraints_of(annotation):
            return CheckedShape(self.shape_of(arguments[0]), self.model_constraints(annotation), ())
        if origin is Annotated:
            self.needs_round_trip = True
            return ConstrainedShape(self.shape_of(arguments[0]), _constraints_of(annotation))
        if origin in SCALARS:
            return ScalarShape(self.plain, origin)
        if issubclass(origin, enum.Enum):
            return self.of_choice(origin, None)
        is_fixed = annotation not in (tuple, typing.Tuple) and arguments[-1:] != (...,)  # noqa: UP006
        if origin is tuple and is_fixed:
            fixed = TupleShape(self.plain, tuple)
            fixed.items.extend(map(self.shape_of, arguments))
            return fixed
        first, second, *_ = *arguments, Any, Any
        if origin in COLLECTIONS:
            self.suits_msgspec &= origin not in LOOSE_COLLECTIONS
            collection = CollectionShape(self.plain, origin, self.shape_of(first))
            self.may_reorder |= collection.usual in (set, frozenset)
            return collection
        if origin in MAPPINGS or origin is collections.Counter:
            return MappingShape(self.plain, origin, self.shape_of(first), self.shape_of(second))
        return self.known_shape(annotation) or self.of_class(annotation, origin)

    def of_class(self, annotation: Annotation, cls: Any) -> Shape:
        layout = layout_of(cls)
        if isinstance(layout, ModelLayout):
            return self.of_model(annotation, layout)
        if layout is not None:
            return self.of_record(annotation, layout)
        if self.rules.checks_constraints:  # the fields of this class may have validators
            return self.shape_under(FieldRules(self.rules.has_enum_values), annotation)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            fixed = TupleShape(self.plain, cls)
            self.remember(annotation, fixed)
            hints = _field_types(annotation, cls)
            fixed.items.extend([self.shape_of(hints.get(name, Any)) for name in cls._fields])
            # A subclass of a `NamedTuple` may have its own `__new__`.
            self.needs_round_trip |= "_fields" not in vars(cls)
            return fixed
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            keys = TypedDictShape(self.plain, cls)
            self.remember(annotation, keys)
            hints = _field_types(annotation, cls)
            for name in cls.__annotations__:
                keys.shapes[name] = self.shape_of(hints.get(name, Any))
                qualifier = _qualifier_of(hints.get(name))
                is_required = name in cls.__required_keys__ and qualifier != "NotRequired"
                if is_required or qualifier == "Required":
                    keys.required.add(name)
            return keys
        if (wrapper := wrapper_of(cls)) is not None:
            self.is_always_exact = True
            return WrapperShape(self.plain, cls, wrapper)
        if numpy_base(cls) == "ndarray":
            self.is_always_exact = True
            return ArrayShape(self.plain, cls, self.scalars_of(annotation))
        return InstanceShape(self.plain, cls)

    def scalars_of(self, array: Annotation) -> tuple[type, ...]:
        """Return the items' classes in `ndarray[shape, dtype[...]]`, or none if any will do."""
        scalars = [each for dtype in get_args(array)[1:] for each in get_args(dtype)]
        classes = [_origin_of(each) for scalar in scalars for each in self.members_of(scalar)]
        is_known = all(isinstance(each, type) and numpy_base(each) for each in classes)
        return tuple(classes) if is_known else ()

    def of_model(self, annotation: Annotation, layout: ModelLayout) -> Shape:
        model = ModelShape(self.plain, layout, self.anything)
        self.remember(annotation, model)
        self.layouts.append(layout)
        self.is_always_exact = True
        rules = FieldRules(bool(layout.config.get("use_enum_values")))
        for name in layout.names:
            model.shapes[name] = self.of_model_field(layout, name, rules)
        model.extra = self.shape_under(rules, layout.annotation_of_extras())
        return model

    def of_model_field(self, layout: ModelLayout, name: str, rules: FieldRules) -> Shape:
        hint, default = layout.annotation_of(name), layout.defaults.get(name, ...)
        metadata = layout.fields[name].metadata if name in layout.fields else ()
        if not layout.may_alter(name) and not constraints.may_alter(hint, metadata):
            rules = FieldRules(rules.has_enum_values, True, layout.config.get("regex_engine"))
        for made in layout.unchecked_classes(name):
            if self.lacks(hint, made):
                hint = either(hint, made)
        # Pydantic does not validate a default, so `home: HttpUrl = "https://..."` holds a `str`.
        if default is None or (type(default) in ATOMS and self.lacks(hint, type(default))):
            hint = either(hint, None if default is None else Literal[default])
        shape = self.shape_under(rules, hint)
        found = constraints.constraints_in(metadata, rules.regex_engine)
        if not found or not rules.checks_constraints:
            return shape
        factory = layout.factories.get(name)
        return CheckedShape(
            shape, found, (factory() if factory in CONSTANT_FACTORIES else default,)
        )

    def lacks(self, annotation: Annotation, cls: type) -> bool:
        """Return whether each member of the annotation is a class that refuses a `cls`."""
        origins = [_origin_of(each) for each in self.members_of(annotation)]
        accepting = (Any, Annotated, float, Decimal) if cls is int else (Any, Annotated)
        return all(
            isinstance(each, type) and each not in accepting and not issubclass(cls, each)
            for each in origins
        )

    def of_record(self, annotation: Annotation, layout: Layout) -> Shape:
        record = RecordShape(self.plain, layout)
        self.remember(annotation, record)
        self.layouts.append(layout)
        self.needs_round_trip |= layout.runs_code
        self.may_reorder |= layout.omits_defaults
        hints = _field_types(annotation, layout.cls)
        rules = FieldRules(self.rules.has_enum_values)
        if isinstance(layout, PydanticDataclassLayout):
            self.is_always_exact |= bool(layout.fields)  # msgspec takes a `Field` for the default
            rules = FieldRules(bool(layout.config.get("use_enum_values")))
            # msgspec would also turn an enum's value into its member.
            self.is_always_exact |= rules.has_enum_values
        for name, key in zip(layout.names, layout.keys, strict=True):
            hint, default = hints.get(name, Any), layout.defaults.get(name, ...)
            shape = self.shape_under(rules, hint)
            if default is None and shape is not self.anything and type(None) not in shape.kinds:
                shape = self.shape_under(rules, either(hint, None))  # as in `limit: int = None`
                self.needs_round_trip = True
            record.fields.append(RecordField(name, key, shape, default is msgspec.UNSET))
        return record


def natural_decoder(
    annotation: Annotation, ext_hook: Callable[[int, memoryview], object] | None = None
) -> Callable[[bytes], object] | None:
    """Return msgspec's `decode` for the annotation, or None if msgspec does not support it."""
    try:
        return msgspec.msgpack.Decoder(annotation, ext_hook=ext_hook).decode
    except Exception:
        return None


def _field_types(annotation: Annotation, cls: type) -> dict[str, Annotation]:
    """Return the fields' annotations, with type variables filled in, also those of bases."""
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    variables, hints = variables_of(cls, given), annotations_of_fields(cls)
    found = {}
    for base in reversed(cls.__mro__):
        for name in hints.keys() & _own_fields(base):
            found[name] = substituted(hints[name], variables.get(base, {}), keep_unknown=True)
    return hints | found


def _own_fields(cls: type) -> abc.Iterable[str]:
    try:
        return cls.__annotations__.keys()
    except (AttributeError, NameError):
        return ()


def _origin_of(annotation: Annotation) -> Any:
    """Return the annotation without its arguments, such as `list` for `list[int]`."""
    return get_origin(annotation) or annotation


def _is_alias(annotation: Annotation) -> bool:
    """Return whether the annotation was made by a `type` statement."""
    return type(_origin_of(annotation)).__name__ == "TypeAliasType"


def _qualifier_of(annotation: Annotation) -> str | None:
    name = getattr(_origin_of(annotation), "_name", None)
    return name if isinstance(name, str) and name in QUALIFIERS else None


def _constraints_of(annotation: Annotation) -> tuple[msgspec.Meta, ...]:
    return tuple(each for each in get_args(annotation)[1:] if isinstance(each, msgspec.Meta))


def _mark_of(annotation: Annotation) -> str:
    """Return the annotation as text, without module names, which may differ between programs."""
    origin, arguments = _origin_of(annotation), get_args(annotation)
    name = "Union" if origin in UNIONS else getattr(origin, "__name__", None) or repr(origin)
    return f"{name}[{','.join(map(_mark_of, arguments))}]" if arguments else name
