"""Keeping the fields of a stored record that this code's type does not have.

Newer code may have stored such fields, and a write by this code must not drop them. Three forms of
the record are compared, each as a tree of dicts, lists and scalars:

- `stored`: what the database has.
- `known`: what this code's type has made of that, so without the unknown fields.
- `new`: what the transaction has made of `known`.

A node's place is its key in a dict, or its index in a list.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Set
from typing import TypeGuard

from msgspec import msgpack

from reactor._values.codec import encode_tree, is_exact, tree_of
from reactor._values.model_state import MARKERS, UNSET_KEY, marker_of, names_in
from reactor._values.plain import CLASS_KEY, VALUE_KEY, tag_of
from reactor._values.trees import Tree

encode = msgpack.Encoder().encode

Branch = dict[Tree, Tree] | list[Tree]  # a node with children


def has_more(stored: bytes, known: bytes) -> bool:
    """Whether `stored` has a field, at any depth, that `known` lacks."""
    return any(_has_unknown_fields(*pair) for pair in _parts(tree_of(stored), tree_of(known)))


def carry_over(stored: bytes, known: bytes, new: bytes) -> bytes:
    """Return `new` with the fields that `stored` has and `known` lacks.

    The fields of an item that was removed go with it. Raises `ValueError` if such an item may only
    have been moved and changed.
    """
    merge, value = _Merge(), tree_of(new)
    merge.fill(tree_of(stored), tree_of(known), value)
    merge.follow_moves()
    return encode_tree(value, is_exact(new))


class _Merge:
    """Copies unknown fields into `new`: first for nodes that stayed, then for those that moved."""

    def __init__(self) -> None:
        self.removed: list[tuple[Tree, Tree]] = []  # nodes with no match, as stored and as known
        self.added: list[Tree] = []  # nodes of `new` with no match
        self.edited: set[bytes] = set()  # the nodes of `new` that are taken as edited in place

    def fill(self, stored: Tree, known: Tree, new: Tree) -> None:
        """Add the unknown fields to a node and its descendants, and note those with no match."""
        if not (_is_branch(stored) and _is_like(known, stored) and _is_like(new, known)):
            self.removed.append((stored, known))
            self.added.append(new)
            return
        if new != known:
            self.edited.add(encode(new))
        pairs = _children(stored, known)
        origins: Iterable[Tree] = _places(new)
        if isinstance(new, list) and isinstance(known, list) and len(stored) == len(known):
            origins = _origins(known, new).values()
        for origin, child in zip(origins, _values(new), strict=True):
            self.fill(*pairs.pop(origin, (None, None)), child)
        self.removed += pairs.values()
        _add_extra(stored, known, new)

    def follow_moves(self) -> None:
        """Match removed nodes with added ones of equal content, and move their unknown fields."""
        unplaced: dict[bytes, deque[tuple[Branch, Branch]]] = {}
        for whole in self.removed:
            for stored, known in _parts(*whole):
                if _has_unknown_fields(stored, known):
                    unplaced.setdefault(encode(known), deque()).append((stored, known))
        if not unplaced:
            return
        shapes = set()
        arrivals = [(encode(new), new) for whole in self.added for new, _ in _parts(whole, whole)]
        for content, new in arrivals:
            if unplaced.get(content):
                _add_extra(*unplaced[content].popleft(), new)
            elif new:
                shapes.add(frozenset(_places(new)))
        left = {content: pairs[0][1] for content, pairs in unplaced.items() if pairs}
        lost = {frozenset(_places(known)) for known in left.values()}
        # Not only equal shapes, as a struct may omit its defaults.
        if self.edited & left.keys() or any(a <= b or b <= a for a in lost for b in shapes):
            raise ValueError(
                "an item with fields that this code does not know has gone, and one like it has"
                " come, which may be the same. Move, change and remove in separate transactions"
            )


def _is_branch(node: Tree) -> TypeGuard[Branch]:
    return isinstance(node, dict | list)


def _is_like(node: Tree, other: Branch) -> TypeGuard[Branch]:
    """Whether both are dicts, or both are lists that stand for one class."""
    return type(node) is type(other) and tag_of(node) == tag_of(other)


def _places(node: Branch) -> Iterable[Tree]:
    return node.keys() if isinstance(node, dict) else range(len(node))


def _values(node: Branch) -> Iterable[Tree]:
    return node.values() if isinstance(node, dict) else node


def _has_unknown_fields(stored: Branch, known: Branch) -> bool:
    """Whether the node itself has any, or one of its keys. Its children are not looked into."""
    return bool(_extra(stored, known) or _fuller_keys(stored, known))


def _extra(stored: Branch, known: Branch) -> Branch:
    """Return a node's unknown fields. A list has some if it is a struct with `array_like`."""
    if isinstance(stored, dict):
        extra = {name: value for name, value in stored.items() if name not in known}
        for key in _stored_keys(stored, known).values() if extra else ():
            extra.pop(key, None)
        for marker in MARKERS if extra else ():  # they describe a model, and are no fields
            extra.pop(marker, None)
        if extra.pop(CLASS_KEY, None):  # it was a member of a union, and those keys are no fields
            extra.pop(VALUE_KEY, None)
        return extra
    return [] if tag_of(stored) else stored[len(known) :]


def _stored_keys(stored: Branch, known: Branch) -> dict[Tree, Tree]:
    """Map each key of `known` that is stored in another form to that form.

    A frozenset may load in another order, and a record with other fields. Such a key is no unknown
    field, and is found by its position, since a dict keeps its order.
    """
    if not (isinstance(stored, dict) and isinstance(known, dict)):
        return {}
    if len(stored) != len(known) or stored.keys() == known.keys():
        return {}
    pairs = zip(known, stored, strict=True)
    return {key: form for key, form in pairs if isinstance(key, tuple | dict) and key != form}


def _fuller_keys(stored: Branch, known: Branch) -> dict[Tree, Tree]:
    """Return the part of `_stored_keys` in which the stored form has unknown fields."""
    pairs = _stored_keys(stored, known).items()
    return {key: form for key, form in pairs if has_more(encode(form), encode(key))}


def _add_extra(stored: Branch, known: Branch, new: Branch) -> None:
    extra = _extra(stored, known)
    if isinstance(new, dict) and isinstance(extra, dict):
        if fuller := _fuller_keys(stored, known):
            items = [(fuller.get(key, key), value) for key, value in new.items()]
            new.clear()
            new.update(items)
        if extra and isinstance(stored, dict) and UNSET_KEY in stored:
            _keep_unset(names_in(stored[UNSET_KEY]) & (extra.keys() - new.keys()), new)
        new.update(extra | new)
    elif extra and isinstance(new, list) and isinstance(stored, list) and len(known) <= len(new):
        new += stored[len(new) :]


def _keep_unset(names: Set[Tree], new: dict[Tree, Tree]) -> None:
    """Note that these unknown fields of a Pydantic model are still not in `model_fields_set`."""
    if names:
        new[UNSET_KEY] = marker_of(sorted(names_in(new.get(UNSET_KEY)).union(map(str, names))))


def _parts(stored: Tree, known: Tree) -> Iterator[tuple[Branch, Branch]]:
    """Yield each dict and list at every depth, in both forms."""
    if _is_branch(stored) and _is_like(known, stored):
        yield stored, known
        for pair in _children(stored, known).values():
            yield from _parts(*pair)


def _children(stored: Branch, known: Branch) -> dict[Tree, tuple[Tree, Tree]]:
    """Return each child in both forms, by its place in `known`."""
    if isinstance(stored, dict) and isinstance(known, dict):
        found = {name: (stored[name], value) for name, value in known.items() if name in stored}
        if len(found) < len(known):
            for key, form in _stored_keys(stored, known).items():
                found[key] = stored[form], known[key]
        return found
    assert isinstance(stored, list) and isinstance(known, list)
    if len(stored) == len(known) > 1 and stored != known:
        stored = _in_order_of(known, stored)
    return dict(enumerate(zip(stored, known, strict=False)))


def _in_order_of(known: list[Tree], stored: list[Tree]) -> list[Tree]:
    """Return the stored items in the order of `known`, since a set may load in another order."""
    names = (_names(stored) & _names(known)) - MARKERS
    items: dict[bytes, deque[Tree]] = {}
    for item in stored:
        items.setdefault(_outline(item, names), deque()).append(item)
    try:
        return [items[_outline(item, names)].popleft() for item in known]
    except LookupError:
        return stored


def _names(value: Tree) -> set[Tree]:
    """Return the keys of the dicts at every depth."""
    if type(value) is dict:
        return set(value).union(*map(_names, value.values()))
    return set().union(*map(_names, value)) if type(value) is list else set()


def _outline(value: Tree, names: set[Tree]) -> bytes:
    """Encode a node's content, ignoring order and every field that is not in `names`."""
    if type(value) is dict:
        value = [(name, _outline(each, names)) for name, each in value.items() if name in names]
    if type(value) is list:
        return encode(sorted(_outline(each, names) for each in value))
    return encode(value)


def _origins(known: list[Tree], new: list[Tree]) -> dict[int, int | None]:
    """Map each index of `new` to the index that its item had in `known`, or to None.

    An item is recognised by its content, or by its place if no other item has moved.
    """
    in_place = {at for at, (old, item) in enumerate(zip(known, new, strict=False)) if old == item}
    places: dict[bytes, deque[int]] = {}
    for index, item in enumerate(known):
        if index not in in_place:
            places.setdefault(encode(item), deque()).append(index)
    origins: dict[int, int | None] = {}
    for index, item in enumerate(new):
        if index in in_place:
            origins[index] = index
        else:
            candidates = places.get(encode(item))
            origins[index] = candidates.popleft() if candidates else None
    if len(new) >= len(known) and all(at in (None, index) for index, at in origins.items()):
        origins.update((index, index) for index in range(len(known)))
    return origins
