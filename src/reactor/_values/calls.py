"""The codecs of one method: for each number of arguments, and for its result."""

from __future__ import annotations

import functools
import inspect
import types
from collections import abc
from collections.abc import Callable
from typing import Any, get_args, get_origin

from reactor._base.failed import Failed
from reactor._base.keywords import split_keywords
from reactor._values.codec import Limits, ValueCodec
from reactor._values.plain import PlainForm
from reactor._values.refusal import WOULD_ARRIVE, Refusal
from reactor._values.signatures import (
    UNIONS,
    Annotation,
    Annotations,
    TypeArguments,
    either,
    substituted,
    variables_of,
)

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
GENERATED = (
    *(abc.Iterable, abc.Iterator, abc.Generator),
    *(abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator),
)


class CallCodecs:
    """Reads a method's annotations, and makes the codecs of its arguments and its result.

    `names` and `types` are of the positional parameters after `self`, with `*args` as the last. For
    a batch handler, the codecs are those of one item and one result. For a generator, the result is
    one item.
    """

    def __init__(
        self,
        method: Callable[..., object],
        cls: type | None,
        name: str,
        is_batch: bool,
        plain: PlainForm,
        limits: Limits,
    ) -> None:
        self.label = name if cls is None else f"{cls.__name__}.{name}"
        self.plain = plain
        self.limits = limits
        annotations = Annotations(method, cls)
        self.signature = annotations.signature
        self.missing: dict[str, str] = {}  # by parameter, a name that could not be resolved
        parameters = list(annotations.signature.parameters.values())
        fixed = [each for each in parameters if each.kind in POSITIONAL][1:]
        rest = [each for each in parameters if each.kind is each.VAR_POSITIONAL]
        self.names = [each.name for each in fixed + rest]
        self.fixed = len(fixed)  # the number of parameters before any `*args`
        self.takes_more = bool(rest)  # whether there is a `*args`
        self.required = len([each for each in fixed if each.default is each.empty])
        is_decorated = hasattr(method, "__wrapped__")  # the decorator may supply some arguments
        self.least = 0 if is_decorated else self.required  # the fewest that a caller may pass
        self.is_decorated = is_decorated
        named = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        others = [each for each in parameters if each.kind is each.VAR_KEYWORD]
        self.takes_keywords = bool(others)  # whether there is a `**keywords`
        self.positional = tuple(each.name for each in fixed)
        self.optional = tuple(each.name for each in fixed + named if each.default is not each.empty)
        wanted = [self.wanted_by(annotations, each) for each in fixed + rest + named + others]
        result = _awaited(
            self.resolved(annotations, annotations.signature.return_annotation, "return")
        )
        body = inspect.unwrap(method)
        self.is_generator = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)
        if self.is_generator:
            result = _yielded(result)
        if is_batch:
            wanted = [_item_of(each) for each in wanted]
            result = either(_item_of(result), None)
        variables = _variables_of_method(cls, name)
        # Substitute twice, because a subclass may have replaced a variable by one of its own.
        *wanted, self.result = [
            substituted(substituted(each, variables), {}) for each in (*wanted, result)
        ]
        self.types = wanted[: len(self.names)]
        self.keyword_only = {each.name: wanted[len(self.names) + i] for i, each in enumerate(named)}
        self.by_keyword = self.keyword_only | {
            each.name: self.types[index]
            for index, each in enumerate(fixed)
            if each.kind is each.POSITIONAL_OR_KEYWORD
        }
        self.other_keywords = wanted[-1] if others else Any

    def wanted_by(self, annotations: Annotations, parameter: inspect.Parameter) -> Annotation:
        wanted = self.resolved(annotations, parameter.annotation, parameter.name)
        # `limit: int = None` means that None may be passed.
        return either(wanted, None) if parameter.default is None else wanted

    def resolved(self, annotations: Annotations, annotation: Annotation, name: str) -> Annotation:
        resolved = annotations.resolved(annotation)
        while annotations.missing:
            self.missing[name] = annotations.missing.pop()
        return resolved

    def place(self, index: int) -> int:
        """Return the index of the parameter that takes the argument at `index`."""
        return min(index, self.fixed)

    def codec_of(self, annotation: Annotation) -> ValueCodec:
        return ValueCodec(annotation, self.plain, self.limits)

    def codec_of_arguments(self, count: int, keywords: tuple[str, ...] = ()) -> ValueCodec:
        """Return a codec for a tuple of `count` arguments, followed by the keywords' values.

        Raises `TypeError` if the method cannot be called in that way.
        """
        if (count < self.least and not keywords) or (count > self.fixed and not self.takes_more):
            raise TypeError(f"{self.label}({', '.join(self.names)}) cannot take {count} arguments")
        if keywords and not self.is_decorated:
            try:
                self.signature.bind(*range(count + 1), **dict.fromkeys(keywords))
            except TypeError as error:
                raise TypeError(f"{self.label} cannot take these arguments: {error}") from None
        parts = tuple(self.types[self.place(index)] for index in range(count))
        parts += tuple(self.by_keyword.get(name, self.other_keywords) for name in keywords)
        return ValueCodec(types.GenericAlias(tuple, parts), self.plain, self.limits, 1)

    def blame(self, args: tuple[object, ...], error: Refusal, action: str) -> TypeError:
        """Return the error for refused arguments, naming the first that is refused on its own."""
        positional, keywords = split_keywords(args)
        places = map(self.place, range(len(positional)))
        given = [(self.names[at], self.types[at]) for at in places]
        given += [(name, self.by_keyword.get(name, self.other_keywords)) for name in keywords]
        for (name, annotation), value in zip(given, args, strict=False):
            try:
                self.codec_of(annotation).encode(value)
            except Refusal as own:
                return self.refusal(name, own, action)
        return TypeError(f"the arguments of {self.label} cannot be {action}: {error}")

    def refusal(self, name: str, error: Refusal, action: str) -> TypeError:
        """Return the error for the parameter `name`, or for the result if that is "return"."""
        subject = "the result" if name == "return" else f"the argument {name!r}"
        if name == "return" and self.is_generator:
            subject = "an item"
        message = f"{subject} of {self.label} cannot be {action}: {error}"
        if name in self.missing:
            message += f". Its annotation has {self.missing[name]}, which only a type checker knows"
        elif WOULD_ARRIVE in message:
            message += ". Its annotation must name that very type"
        return TypeError(message)


def _awaited(annotation: Annotation) -> Annotation:
    if get_origin(annotation) in (abc.Awaitable, abc.Coroutine) and get_args(annotation):
        return get_args(annotation)[-1]
    return annotation


def _yielded(annotation: Annotation) -> Annotation:
    """Return the type of a generator's items. A decorator may have given it another result."""
    if (get_origin(annotation) or annotation) not in GENERATED:
        return annotation
    return next(iter(get_args(annotation)), Any)


def _item_of(annotation: Annotation) -> Annotation:
    """Return the type of the items of a batch handler's list. An array's are `Any`."""
    arguments = [each for each in get_args(annotation) if each is not type(None)]
    origin = get_origin(annotation)
    if origin in UNIONS:
        return _item_of(arguments[0]) if len(arguments) == 1 else Any
    is_sequence = isinstance(origin, type) and issubclass(origin, abc.Iterable)
    if not arguments or not is_sequence or hasattr(origin, "__array__"):
        return Any
    return _without_failed(arguments[0])


def _without_failed(annotation: Annotation) -> Annotation:
    """Leave `Failed` out of a union, as such a result travels as its exception."""
    if get_origin(annotation) not in UNIONS or Failed not in get_args(annotation):
        return annotation
    return functools.reduce(either, [each for each in get_args(annotation) if each is not Failed])


def _variables_of_method(cls: type | None, name: str) -> TypeArguments:
    """Return what the type variables of the method's defining class stand for in `cls`."""
    if cls is None:
        return {}
    owner = next((each for each in cls.__mro__ if name in vars(each)), cls)
    return variables_of(cls, {}).get(owner, {})
