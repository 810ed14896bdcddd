"""How a call's keyword arguments travel within its tuple of arguments.

The keywords' values follow the positional arguments, and a `KeywordNames` ends the tuple. So
`pay(500, memo="rent")` is `(500, "rent", KeywordNames(("memo",)))`. Code that only keeps, copies or
pickles arguments need not know of keywords, and a call without any builds nothing more. This is
also the layout in which CPython passes keywords, so calling a handler builds no dictionary.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class KeywordNames(tuple[str, ...]):
    """The names of the values that come just before it in a tuple of arguments."""

    __slots__ = ()


def with_keywords(args: tuple[object, ...], keywords: Mapping[str, object]) -> tuple[object, ...]:
    """Return one tuple that holds both kinds of argument."""
    return (*args, *keywords.values(), KeywordNames(keywords)) if keywords else args


def keyword_names(args: tuple[object, ...]) -> tuple[str, ...]:
    """Return the names of the keywords in a tuple of arguments."""
    last = args[-1] if args else None
    return last if type(last) is KeywordNames else ()


def split_keywords(args: tuple[object, ...]) -> tuple[tuple[object, ...], dict[str, object]]:
    """Undo `with_keywords`."""
    names = keyword_names(args)
    if not names:
        return args, {}
    count = len(args) - len(names) - 1
    return args[:count], dict(zip(names, args[count:], strict=False))


def without_partial(
    function: object, args: tuple[object, ...], keywords: Mapping[str, object]
) -> tuple[Any, tuple[object, ...]]:
    """Return the function and one tuple of arguments, with those that a `partial` has added."""
    while isinstance(function, partial):
        args, keywords = function.args + args, {**function.keywords, **keywords}
        function = function.func
    return function, with_keywords(args, keywords)


def call(function: Callable[..., T], args: tuple[object, ...]) -> T:
    """Call the function with a tuple of arguments that may have keywords."""
    if not args or type(args[-1]) is not KeywordNames:
        return function(*args)
    positional, keywords = split_keywords(args)
    return function(*positional, **keywords)


def call_with(function: Callable[..., T], first: object, args: tuple[object, ...]) -> T:
    """Call the function with `first`, which is an instance or a method, and then the arguments."""
    return call(function, (first, *args))
