"""Letting `tell`, `send` and `ask` take keywords, at no cost to a call that has none.

A compiled method with `**keywords` makes a dictionary for every call. So the verbs are written
without, and `taking_keywords` puts a function in front of each that sends the calls with keywords
another way. This file has the Python forms, and the `.pxd` has the C forms.

Call them as `keyword_verbs.name(...)`: Cython resolves only that spelling to C.
"""

import functools
from collections.abc import Callable
from typing import Any

from reactor._base.keywords import with_keywords


def are_all_in(names: Any, known: frozenset[str]) -> bool:
    """Whether each name in a tuple is known. The C form makes no iterator."""
    return known.issuperset(names)


def taking_keywords(
    cls: type,
    plain: Callable[..., object],
    general: Callable[..., object],
    option: str | None,
    classes: tuple[type, type, object],
) -> Callable[..., object]:
    """Return a method for `cls` that calls one of two functions.

    It calls `plain` as it was called itself, unless the message is a `partial` or there is a
    keyword other than `option`. It then calls `general(ref, method, first, second, rest)`, with the
    keywords at the end of `rest`. `classes` is `partial`, `KeywordNames` and `ABSENT`, for the C
    form.
    """
    partial, _, absent = classes

    @functools.wraps(plain)
    def verb(ref: object, method: object, /, *args: object, **keywords: object) -> object:
        if type(method) is partial or len(keywords) > (option in keywords):
            return general(ref, method, absent, absent, with_keywords(args, keywords))
        return plain(ref, method, *args, **keywords)

    return verb
