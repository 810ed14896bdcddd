"""Finding the objects that a program has given a name outside its entities.

An object that looks shared may be held only by garbage, and only the collector can tell that for
sure. A named object is certainly shared, so the usual cases need no collection.
"""

from __future__ import annotations

import gc
import sys
from types import CellType, FunctionType, ModuleType

from reactor import Actor
from reactor.store._commit.copies import IMMUTABLE
from reactor.store._redo.object_kinds import package_of

MAX_NAMES = 20_000  # that one search looks at


def named_among(addresses: set[int], actor: object, method: object) -> set[int]:
    """Return those of these ids whose objects are named.

    The search starts from the entity's arguments, its class and the method's variables, and follows
    attributes. It enters no list, dict or set, since a try may have put the object there.
    """
    runtime = [each for name, each in vars(actor).items() if name.startswith("_reactor")]
    fields = gc.get_referents(*runtime)
    fields += [field for each in runtime for field in getattr(each, "__dict__", {}).values()]
    arguments = [each for each in fields if type(each) is tuple]
    pending: list[object] = [*arguments, method, *type(actor).__mro__]
    missing, seen = set(addresses), set()
    for each in pending:  # which grows meanwhile
        if type(each) not in IMMUTABLE and id(each) not in seen:
            seen.add(id(each))
            missing.discard(id(each))
            if not missing:
                break
            if len(pending) < MAX_NAMES:
                pending += _named_by(each)[:MAX_NAMES]
    return addresses - missing


def _named_by(target: object) -> list[object]:
    cls: type = type(target)
    if type(target) is FunctionType:
        return [*(target.__closure__ or ()), *target.__globals__.values()]
    if cls is tuple or cls is CellType:
        return gc.get_referents(target)
    package = package_of(target if issubclass(cls, type) else cls)  # type: ignore[arg-type]
    if type(target) is ModuleType:
        package = str(vars(target).get("__name__")).partition(".")[0]
    is_foreign = package == "reactor" or (package in sys.stdlib_module_names and package != "types")
    if is_foreign or issubclass(cls, Actor):
        return []
    try:
        return list(object.__getattribute__(target, "__dict__").values())
    except AttributeError:
        return []
