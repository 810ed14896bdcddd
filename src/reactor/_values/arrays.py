"""NumPy's arrays and scalars, as a dtype, a shape and bytes.

NumPy is never imported. A value of its classes shows that the program has imported it, and a reader
that has not refuses the value.

The parts of an array may come from another node, so nothing is allocated until the dtype has been
checked, and the size that it and the shape imply has been compared with the bytes that came.

A dtype is described by one of these:

- its `str`, such as `"<f8"`;
- `[base, shape]`, for a field that is itself an array;
- `[itemsize, is_aligned, fields]`, where each field is `[name, title, offset, dtype]`.
"""

from __future__ import annotations

import functools
import math
import re
import sys
from typing import Any, TypeAlias

from reactor._values.refusal import Refusal, shown
from reactor._values.trees import Tree

# An array, a scalar or a dtype. NumPy's own types cannot be named where it may not be installed.
NumpyObject: TypeAlias = Any

MAX_DIMENSIONS = 64  # NumPy's own limit
MAX_DTYPE_DEPTH = 16  # levels of structured dtypes within one another
MAX_EMPTY = 64 * 2**20  # bytes that an empty array would take if each axis of 0 had one item
_UNITS = "Y|M|W|D|h|m|s|ms|us|ns|ps|fs|as"
_SIMPLE_DTYPE = re.compile(
    rf"[<>|]([biufcSUV][1-9][0-9]{{0,8}}|[mM]8(\[([1-9][0-9]{{0,8}})?({_UNITS})\])?)"
)


@functools.lru_cache(4096)
def numpy_base(cls: type) -> str | None:
    """Return "ndarray" or "generic" if the class derives from that class of NumPy, or else None."""
    for base in cls.__mro__:
        if base.__module__ == "numpy" and base.__name__ in ("ndarray", "generic"):
            return base.__name__
    return None


def is_array(value: object) -> bool:
    """Return whether the value is an array of any subclass and dtype."""
    cls: type = type(value)
    return numpy_base(cls) == "ndarray"


def scalars_below(cls: type) -> list[type]:
    """Return the classes of scalars that an abstract one, such as `numpy.floating`, stands for."""
    if numpy_base(cls) != "generic":
        return []
    known = dict.fromkeys(_numpy().sctypeDict.values())
    return [each for each in known if each is not cls and issubclass(each, cls)]


def array_parts(array: NumpyObject) -> list[Tree]:
    """Return the dtype, the shape, the memory order and the bytes. The bytes may be a view."""
    if type(array) is not _numpy().ndarray:
        name = type(array).__qualname__
        raise Refusal(f"a {name} is a subclass of ndarray, which cannot be encoded; convert it")
    dtype = _checked_description(array.dtype)
    order = _order_of(array)
    if not array.size:
        _check_empty(array.shape, array.itemsize)
    return [dtype, list(array.shape), order, _content(array, order).data]


def array_from(dtype: object, shape: object, order: object, data: object) -> NumpyObject:
    """Reverse `array_parts`. The array is writable, and owns its memory."""
    numpy, found, sizes = _numpy(), _dtype_from(dtype, 0), _shape_from(shape)
    if not isinstance(data, bytes | memoryview) or order not in ("C", "F") or found.subdtype:
        raise Refusal("it has a malformed array")
    if math.prod(sizes) * found.itemsize != len(data):
        raise Refusal(f"an array of the shape {shown(sizes)} does not take {len(data)} bytes")
    if not data:
        _check_empty(sizes, found.itemsize)
        return numpy.empty(sizes, found, order)
    array = numpy.empty(sizes, found, order)
    _bytes_of(array, order).data[:] = data
    return array


def scalar_parts(scalar: NumpyObject) -> list[Tree]:
    dtype, _, _, data = array_parts(_numpy().asarray(scalar))
    return [dtype, data]


def scalar_from(dtype: object, data: object) -> NumpyObject:
    return array_from(dtype, [], "C", data)[()]


def is_same_array(given: NumpyObject, read: NumpyObject) -> bool:
    """Compare two arrays or scalars bit by bit, so that NaN equals NaN, and 0.0 is not -0.0."""
    numpy = _numpy()
    if given.dtype != read.dtype or given.shape != read.shape:
        return False
    if given.dtype.hasobject or (is_array(given) and type(given) is not numpy.ndarray):
        return given is read
    given, read = numpy.asarray(given), numpy.asarray(read)
    order = _order_of(given)
    return bool(numpy.array_equal(_content(given, order), _content(read, order)))


def has_dtype(array: NumpyObject, scalars: tuple[type, ...]) -> bool:
    """Return whether the items are of one of these classes. `long` and `longlong` count as one."""
    if issubclass(array.dtype.type, scalars):
        return True
    integers = [each for each in scalars if each.__name__.endswith(("longlong", "int32", "int64"))]
    return any(_numpy().dtype(each).str[1:] == array.dtype.str[1:] for each in integers)


def _numpy() -> NumpyObject:
    numpy = sys.modules.get("numpy")
    if numpy is None:
        raise Refusal("it has a NumPy value, and this program has not imported numpy")
    return numpy


def _check_empty(shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse an empty array of a few bytes whose `sum(axis=...)` would fill the memory."""
    if math.prod(filter(None, shape)) * itemsize > MAX_EMPTY:
        raise Refusal(f"an empty array of the shape {shown(shape)} is too long or too wide")


def _order_of(array: NumpyObject) -> str:
    return "F" if array.flags.fnc else "C"


def _bytes_of(array: NumpyObject, order: object) -> NumpyObject:
    """Return the items as a flat array of bytes, which is a view if the array is contiguous."""
    return array.ravel(order).view("u1")


def _content(array: NumpyObject, order: str) -> NumpyObject:
    """Do `_bytes_of`, with zeros between the fields of a structured dtype.

    Those gaps hold uninitialised memory, or the fields that a view such as `people[["name"]]` has
    left out.
    """
    if not array.size:
        return _numpy().empty(0, "u1")
    if array.dtype.names is not None and _has_gaps(array.dtype):
        source, array = array, _numpy().zeros(array.shape, array.dtype, order)
        _copy_fields(source, array)
    return _bytes_of(array, order)


def _has_gaps(dtype: NumpyObject) -> bool:
    dtype = dtype.base
    if dtype.names is None:
        return False
    fields = [dtype[name] for name in dtype.names]
    return sum(each.itemsize for each in fields) != dtype.itemsize or any(map(_has_gaps, fields))


def _copy_fields(source: NumpyObject, target: NumpyObject) -> None:
    if source.dtype.names is None:
        target[...] = source
    for name in source.dtype.names or ():
        _copy_fields(source[name], target[name])


def _checked_description(dtype: NumpyObject) -> Tree:
    """Return the description of a dtype, or raise `Refusal` unless it would be read as the same."""
    if dtype.hasobject:
        raise Refusal(
            f"an array of the dtype {dtype} holds Python objects, and cannot be encoded;"
            " use a list, or a dtype of a fixed size"
        )
    description = _description(dtype)
    if _dtype_from(description, 0) != dtype:
        raise Refusal(f"an array of the dtype {dtype} cannot be encoded")
    return description


def _description(dtype: NumpyObject) -> Tree:
    if dtype.metadata:
        raise Refusal("an array whose dtype has metadata cannot be encoded")
    if dtype.subdtype is not None:
        return [_description(dtype.base), list(dtype.shape)]
    if dtype.names is None:
        return str(dtype.str)
    fields: list[Tree] = []
    for name in dtype.names:
        inner, offset, *title = dtype.fields[name]
        fields.append([name, title[0] if title else None, offset, _description(inner)])
    return [dtype.itemsize, dtype.isalignedstruct, fields]


def _dtype_from(description: object, depth: int) -> NumpyObject:
    """Make a dtype whose items take at least one byte each, and hold no pointer."""
    match description:
        case str() if len(description) < 32:
            return _simple_dtype(description)
        case _ if depth >= MAX_DTYPE_DEPTH:
            raise Refusal(f"a dtype is nested more than {MAX_DTYPE_DEPTH} deep")
        case [base, shape] if 0 not in (sizes := _shape_from(shape)):
            return _numpy().dtype((_dtype_from(base, depth + 1), sizes))
        case [int(size), bool(is_aligned), list(fields)] if fields:
            return _structured_dtype(size, is_aligned, fields, depth)
    raise Refusal(f"the dtype {shown(description)} cannot be encoded")


@functools.lru_cache(256)
def _simple_dtype(text: str) -> NumpyObject:
    if not _SIMPLE_DTYPE.fullmatch(text):
        raise Refusal(f"the dtype {text!r} cannot be encoded")
    return _numpy().dtype(text)


def _structured_dtype(size: int, is_aligned: bool, fields: list[object], depth: int) -> NumpyObject:
    rows: list[tuple[str, str | None, int, NumpyObject]] = []
    for field in fields:
        match field:
            case [str(name), str() | None as title, int(offset), inner]:
                rows.append((name, title, offset, _dtype_from(inner, depth + 1)))
            case _:
                raise Refusal(f"the field {shown(field)} of a dtype cannot be encoded")
    end = 0
    for _, _, offset, dtype in sorted(rows, key=lambda row: row[2]):
        if offset < end:  # each of many fields could make a copy go over the same bytes again
            raise Refusal("a dtype whose fields overlap cannot be encoded")
        end = offset + dtype.itemsize
    if not end <= size < 2**31:
        raise Refusal("it has a dtype whose fields do not fit its size")
    keys = "names", "titles", "offsets", "formats"
    columns = dict(zip(keys, map(list, zip(*rows, strict=True)), strict=True))
    return _numpy().dtype({**columns, "itemsize": size, "aligned": is_aligned})


def _shape_from(shape: object) -> tuple[int, ...]:
    is_short = isinstance(shape, list | tuple) and len(shape) <= MAX_DIMENSIONS
    sizes: tuple[int, ...] = tuple(shape) if is_short else (-1,)  # type: ignore[arg-type]
    for size in sizes:
        if type(size) is not int or not 0 <= size < 2**63:
            raise Refusal(f"{shown(shape)} is not the shape of an array")
    return sizes
