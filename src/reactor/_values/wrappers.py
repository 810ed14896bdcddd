"""Classes that wrap one plain value: Pydantic's URLs and secrets, and IP addresses and networks.

They are recognised by the names of their bases, so their modules need not be imported. Where the
annotation names the class, only the plain value is encoded. Elsewhere the name of the class is
encoded too, and the reader must already have defined that class.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from reactor._values.class_names import class_named
from reactor._values.refusal import Refusal


class Wrapper(NamedTuple):
    """How to take the plain value from the instances of some classes, and to make one from it."""

    content_type: type
    unwrap: Callable[[Any], object]
    make: Callable[[Any, Any], object]

    def wrap(self, cls: type, content: object) -> object:
        if not isinstance(content, self.content_type):
            raise Refusal(f"Expected `{cls.__name__}`, got `{type(content).__name__}`")
        return self.make(cls, content)

    def has_same_attributes(self, given: object, read: object) -> bool:
        """Return whether a copy has the public attributes that a subclass gave the original."""
        attributes = getattr(given, "__dict__", {}).items()
        return all(k.startswith("_") or getattr(read, k, None) == v for k, v in attributes)


def _parsed(cls: Callable[[str], object], text: str) -> object:
    return cls(text)


def _url(cls: Any, text: str) -> object:
    """Parse a URL, without the slash that Pydantic adds by default to one that has no path."""
    url = cls(text)
    if len(str(url)) != len(text):
        core = type(getattr(url, "_url", url))(text, preserve_empty_path=True)
        if not hasattr(url, "_url"):
            return core
        url._url = core
    return url


def _secret(cls: type, content: object) -> object:
    secret: object = object.__new__(cls)
    vars(secret)["_secret_value"] = content
    return secret


def _secret_value(secret: object) -> object:
    return vars(secret)["_secret_value"]


URL, ADDRESS = Wrapper(str, str, _url), Wrapper(str, str, _parsed)
WRAPPERS = {
    ("pydantic", "SecretStr"): Wrapper(str, _secret_value, _secret),
    ("pydantic", "SecretBytes"): Wrapper(bytes, _secret_value, _secret),
    ("pydantic", "Secret"): Wrapper(object, _secret_value, _secret),
    ("pydantic", "_BaseUrl"): URL,
    ("pydantic", "_BaseMultiHostUrl"): URL,
    ("pydantic_core", "Url"): URL,
    ("pydantic_core", "MultiHostUrl"): URL,
    **{("ipaddress", f"IPv{n}{kind}"): ADDRESS for n in (4, 6) for kind in ("Address", "Network")},
}


def _wrapper_of(cls: type) -> Wrapper | None:
    for base in cls.__mro__:
        wrapper = WRAPPERS.get((str(base.__module__).partition(".")[0], base.__name__))
        if wrapper is not None:
            return wrapper
    return None


wrapper_of: Callable[[type], Wrapper | None] = functools.lru_cache(4096)(_wrapper_of)


def wrapped_value(module: object, name: object, content: object) -> object:
    """Return the instance of the named class that wraps `content`."""
    cls = class_named(str(module), str(name))
    wrapper = None if cls is None else wrapper_of(cls)
    if cls is None or wrapper is None:
        raise Refusal(f"this process has not defined the class {module}.{name}")
    return wrapper.wrap(cls, content)
