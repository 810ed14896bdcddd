"""The `Encoding` between processes: pickles, with large buffers kept beside them.

An immutable atom, or a tuple of atoms, is its own payload, and is pickled later with the whole
batch. Any other value is pickled at once. Its payload is a list of that pickle and a copy of each
large buffer.
"""

from __future__ import annotations

import contextlib
import copyreg
import pickle
import threading
from pickle import PickleBuffer
from typing import Any

from reactor._core.groups.pool_ref import LocalPoolRef
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in
from reactor._processes import errors
from reactor._remote.address import ActorAddress
from reactor._remote.directory import Directory
from reactor._remote.error_chain import Chain
from reactor._remote.link import Encoding
from reactor._remote.pool_refs import RemotePoolRef, pool_at, size_of
from reactor._remote.refs import RemoteRef

LARGE = 32 * 1024

dumps, loads = pickle.dumps, pickle.loads


class _InUse(threading.local):
    directory: Any = None  # of the node that is packing or unpacking on this thread


in_use = _InUse()


class Pickling(Encoding):
    """One process's encoding. `Ref`s are exported to, and found in, its `directory`."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.directory: Directory | None = None

    def pack(self, value: object) -> object:
        if is_plain(value):
            return value
        outer, in_use.directory = in_use.directory, self.directory
        try:
            return snapshot(value)
        except Exception as error:
            raise TypeError(
                f"this cannot be sent to another process, as it cannot be pickled: {error}"
            ) from error
        finally:
            in_use.directory = outer

    def unpack(self, payload: object) -> Any:
        if type(payload) is not list:
            return payload
        outer, in_use.directory = in_use.directory, self.directory
        try:
            if len(payload) == 1:
                return loads(payload[0])
            return loads(payload[0], buffers=payload[1:])
        except (AttributeError, ImportError) as error:
            if not errors.is_failed_import(error):
                raise
            raise ImportError(f"{self.label} cannot import this: {error}. {errors.HINT}") from error
        finally:
            in_use.directory = outer

    def pack_error(self, error: BaseException) -> Chain:
        return errors.pack(self, self.label, error)

    def unpack_error(self, payload: object) -> BaseException:
        return errors.unpack(self, payload)


def is_plain(value: object) -> bool:
    """Return whether the value is immutable and simple enough to be its own payload."""
    if type(value) is not tuple:
        return is_atom(value)
    for item in value:  # noqa: SIM110  (a generator is slow, and cannot be compiled here)
        if not is_atom(item):
            return False
    return True


def is_atom(value: object) -> bool:
    kind = type(value)
    if kind is int or kind is str or value is None:
        return True
    return kind is float or kind is bytes or kind is bool


class Buffers:
    """Pickle's `buffer_callback`.

    It copies large buffers out, and keeps small ones in the pickle.
    """

    def __init__(self) -> None:
        self.payload: list[object] = [None]
        self.met_read_only = False

    def __call__(self, buffer: PickleBuffer) -> bool:
        with buffer.raw() as view:
            if view.readonly:
                self.met_read_only = True
            if view.nbytes < LARGE:
                return True
            self.payload.append(PickleBuffer(bytearray(view)))
        return False


def snapshot(value: object) -> list[object]:
    """Return the payload of a value that is not plain."""
    buffers = Buffers()
    data = dumps(value, 5, buffer_callback=buffers)
    payload = buffers.payload
    # Under protocol 5 the receiver's own copy would be read-only too.
    if buffers.met_read_only:
        with contextlib.suppress(pickle.PicklingError):  # some values need protocol 5
            data, payload = dumps(value, 4), [None]
    payload[0] = data if len(data) < LARGE else PickleBuffer(data)
    return payload


def reduce_ref(ref: Ref[Any]) -> Any:
    if in_use.directory is None:
        return ref.__reduce__()  # outside a message, which raises an error
    address, key = in_use.directory.export(ref)
    return rebuild_ref, (tuple(address), key, in_use.directory.has_ended(ref), size_of(ref))


def rebuild_ref(address: tuple[Any, ...], key: object, has_ended: bool, pool_size: int) -> object:
    ref = in_use.directory.node.ref_at(ActorAddress(*address), key, has_ended)
    return (
        pool_at(address_in(in_use.directory.node.thread, ref)[0], pool_size) if pool_size else ref
    )


for ref_class in (Ref, RemoteRef, LocalPoolRef, RemotePoolRef):
    copyreg.pickle(ref_class, reduce_ref)
