"""Reading the annotations of methods and classes. This module does not need msgspec."""

from __future__ import annotations

import builtins
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, get_args, get_origin

# A class, a generic alias, a union, a type variable, or whatever else may annotate a value.
Annotation: TypeAlias = object
TypeArguments: TypeAlias = dict[Annotation, Annotation]  # what each type variable stands for

UNIONS = (typing.Union, types.UnionType)
OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # where reading a signature evaluates its annotations
    import annotationlib

    OPTIONS["annotation_format"] = annotationlib.Format.FORWARDREF


def signature_of(function: Callable[..., object], follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature, even if its annotations use names that are not defined."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, **OPTIONS)


class Annotations:
    """The signature of a method, with the names that its annotations may use."""

    def __init__(self, method: Callable[..., object], cls: type | None = None) -> None:
        self.signature = signature_of(method)
        function = inspect.unwrap(method)
        self.namespace = getattr(function, "__globals__", {})
        self.missing: list[str] = []  # the names that `resolved` has not found so far
        self.local_names: dict[str, object] = {}
        for base in reversed(cls.__mro__ if cls else ()):
            self.local_names[base.__name__] = base
            self.local_names |= {k: v for k, v in vars(base).items() if isinstance(v, type)}
        self.local_names = {
            name: value
            for name, value in self.local_names.items()
            if name not in self.namespace and not hasattr(builtins, name)
        }
        for owner in cls, function:
            self.local_names |= {t.__name__: t for t in getattr(owner, "__type_params__", ())}

    def resolved(self, annotation: Annotation) -> Annotation:
        """Return the annotation with its strings evaluated.

        A missing annotation becomes `Any`, and so does a name that only a type checker knows.
        """
        if annotation is inspect.Parameter.empty or annotation is object:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        return _hints(holder, self.namespace, self.local_names, self.missing).get("it", Any)


def annotations_of_fields(cls: type) -> dict[str, Annotation]:
    """Return the evaluated annotations of a class and its bases."""
    return _hints(cls, None, _names_within(cls), [])


def own_annotation(cls: type, name: str) -> Annotation | None:
    """Return the evaluated annotation that the class itself gives to a name, or else None."""
    try:
        found = cls.__annotations__[name]
    except (AttributeError, KeyError, NameError):
        return None
    holder = type("Holder", (), {"__annotations__": {"it": found}})
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return _hints(holder, namespace, _names_within(cls), []).get("it", Any)


def _names_within(cls: type) -> dict[str, object]:
    """Return the names that the annotations of a class may use besides those of its module."""
    names = {cls.__name__: cls} | {k: v for k, v in vars(cls).items() if isinstance(v, type)}
    return {**names, **{t.__name__: t for t in getattr(cls, "__type_params__", ())}}


def _hints(
    holder: type, namespace: dict[str, object] | None, names: dict[str, object], missing: list[str]
) -> dict[str, Annotation]:
    """Call `get_type_hints` with `Any` for each unknown name, and add those names to `missing`."""
    while True:
        try:
            return typing.get_type_hints(holder, namespace, names, include_extras=True)
        except NameError as error:
            if error.name is None or error.name in names:
                return {}
            names = names | {error.name: Any}
            missing.append(error.name)
        except (
            TypeError,
            AttributeError,
            SyntaxError,
        ):  # a missing name was used, or it is no type
            return {}


def either(*members: Annotation) -> Annotation:
    """Return the union of the annotations."""
    return typing.Union[members]  # noqa: UP007  (not every annotation has `|`)


def variables_of(cls: type, given: TypeArguments) -> dict[type, TypeArguments]:
    """Return, for a class and each of its generic bases, what its type variables stand for."""
    known: dict[type, TypeArguments] = {cls: given}
    for subclass in cls.__mro__:
        for base in vars(subclass).get("__orig_bases__", ()):
            origin, own = get_origin(base), known.get(subclass, {})
            arguments = [substituted(each, own, keep_unknown=True) for each in get_args(base)]
            parameters = getattr(origin, "__parameters__", ())
            known.setdefault(origin, dict(zip(parameters, arguments, strict=False)))
    return known


def substituted(
    annotation: Any, variables: TypeArguments, keep_unknown: bool = False
) -> Annotation:
    """Return the annotation with its type variables replaced according to `variables`.

    Any other variable becomes its constraints or its bound, unless `keep_unknown` is set.
    """
    if isinstance(annotation, TypeVar):
        if annotation in variables or keep_unknown:
            return variables.get(annotation, annotation)
        return either(*annotation.__constraints__ or [annotation.__bound__ or Any])
    inner = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    if not inner or not all(isinstance(each, TypeVar) for each in inner):
        return annotation
    return annotation[tuple(substituted(each, variables, keep_unknown) for each in inner)]
