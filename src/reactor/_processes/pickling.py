"""The `Encoding` between processes: pickles, with large buffers kept beside them.

An immutable atom, or a tuple of atoms, is its own payload, and is pickled later with the whole
batch. Any other value is pickled at once. Its payload is a list of that pickle and a copy of each
large buffer.

Where workers cannot import `__main__`, a value that has code of that module is pickled a second
time, by `by_value`.
"""

from __future__ import annotations

import contextlib
import copyreg
import pickle
import re
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pickle import PickleBuffer
from typing import Any

from reactor._core.groups.pool_ref import LocalPoolRef
from reactor._core.messaging.ref import Ref
from reactor._core.messaging.refcore import address_in
from reactor._processes import errors
from reactor._processes.definitions import Definitions
from reactor._remote.address import ActorAddress
from reactor._remote.directory import Directory
from reactor._remote.error_chain import Chain
from reactor._remote.link import Encoding
from reactor._remote.pool_refs import RemotePoolRef, pool_at, size_of
from reactor._remote.refs import RemoteRef

LARGE = 32 * 1024
MAIN = re.compile(b"__main__")
_making_definitions = threading.Lock()

dumps, loads = pickle.dumps, pickle.loads


class _InUse(threading.local):
    directory: Any = None  # of the node that is packing or unpacking on this thread


in_use = _InUse()


class Pickling(Encoding):
    """One process's encoding. `Ref`s are exported to, and found in, its `directory`."""

    def __init__(self, label: str, sends_main: bool) -> None:
        self.label = label
        self.sends_main = sends_main  # the code of `__main__` must be sent by value
        self.definitions: Definitions | None = None  # from the first such code on
        self.directory: Directory | None = None

    def pack(self, value: object) -> object:
        if is_plain(value):
            return value
        outer, in_use.directory = in_use.directory, self.directory
        try:
            return self.snapshot_with_main(value) if self.sends_main else snapshot(value, dumps)
        except Exception as error:
            raise TypeError(
                f"this cannot be sent to another process, as it cannot be pickled: {error}"
            ) from error
        finally:
            in_use.directory = outer

    def snapshot_with_main(self, value: object) -> list[object]:
        """Try plain pickle first, which is enough for a value that has nothing of `__main__`."""
        try:
            payload = snapshot(value, dumps)
        except Exception as error:
            attempt = ByValue(self)
            try:
                payload = snapshot(value, attempt.dumps)
            except Exception:
                if attempt.has_met_main:
                    raise
            if attempt.has_met_main:
                return payload
            raise error from error.__cause__
        data: Any = payload[0]
        if MAIN.search(data if type(data) is bytes else data.raw()) is None:
            return payload
        return snapshot(value, ByValue(self).dumps)

    def use_definitions(self, is_parent: bool) -> Definitions:
        """Return the definitions, which the first call makes."""
        with _making_definitions:
            if self.definitions is None:
                self.definitions = Definitions(is_parent, partial(_using, self.directory))
                self.sends_main = True
            return self.definitions

    def refresh_definitions(self) -> None:
        if self.definitions is not None:
            self.definitions.refresh()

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


class ByValue:
    """Stands in for `pickle.dumps`, for one value that may have code of `__main__`."""

    def __init__(self, encoding: Pickling) -> None:
        self.definitions = encoding.use_definitions(True)
        self.has_met_main = False

    def dumps(self, value: object, protocol: int, buffer_callback: Any = None) -> bytes:
        from reactor._processes.by_value import MainPickler  # slow to import

        pickler = MainPickler(self.definitions, None, protocol, buffer_callback)
        try:
            data = pickler.data_of(value)
        finally:
            self.has_met_main = pickler.has_met_main
        if self.definitions.is_parent and pickler.named:
            with self.definitions.lock:
                self.definitions.share_globals(pickler.named, "a function in it")
        return data


@contextlib.contextmanager
def _using(directory: Directory | None) -> Iterator[None]:
    outer, in_use.directory = in_use.directory, directory
    try:
        yield
    finally:
        in_use.directory = outer


def definition_numbered(number: int) -> object:
    return in_use.directory.node.encoding.definitions.object_for(number)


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


def snapshot(value: object, dump: Callable[..., bytes]) -> list[object]:
    """Return the payload of a value that is not plain."""
    buffers = Buffers()
    data = dump(value, 5, buffer_callback=buffers)
    payload = buffers.payload
    # Under protocol 5 the receiver's own copy would be read-only too.
    if buffers.met_read_only:
        with contextlib.suppress(pickle.PicklingError):  # some values need protocol 5
            data, payload = dump(value, 4), [None]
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
