"""Finds the actor's class in what `spawn`, `pool`, `entities` or `listen` has been given.

That may be the class, a `partial` of it, or a generic class with parameters, such as `Box[int]`.
"""

from __future__ import annotations

import typing
from collections.abc import Collection, Iterable
from typing import Any

from reactor._base.keywords import without_partial
from reactor._core.actors import mistakes
from reactor._core.actors.spawning import kind_of

ACTOR_OPTIONS = ("mailbox", "restart", "blocking", "stealable", "shed_below")


def class_and_arguments(
    factory: object,
    args: tuple[object, ...],
    verb: str = "spawn",
    given: Iterable[str] = (),
    known: Collection[str] = (),
) -> tuple[Any, tuple[object, ...]]:
    """Return the actor's class, and all the arguments of its `__init__` as one tuple.

    `verb` is the method that was called, such as "spawn". `known` names all its options, and
    `given` names those that the caller has passed.
    Raises `TypeError` for an option that is, or may be, meant for `__init__`.
    """
    if not isinstance(factory, type):
        factory, args = without_partial(factory, args, {})
        factory = typing.get_origin(factory) or factory
        kind_of(factory).constructor.check_keywords(args)
    kind = kind_of(factory)
    for option in given:
        if option not in known or kind.constructor.is_unfilled(option, args):
            raise TypeError(mistakes.misplaced_option(option, kind.cls.__name__, verb, known))
    return factory, args


def named(name: object, options: Iterable[str]) -> Iterable[str]:
    """Return the names of the options, with "name" if a name has been given."""
    return options if name is None else ("name", *options)
