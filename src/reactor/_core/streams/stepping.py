"""Going on with a step of an async generator that `primitives.resume` has begun.

This module stays interpreted, as `types.coroutine` needs an interpreted generator.
"""

import types
from collections.abc import Generator
from typing import Any


@types.coroutine
def finish_step(step: Any, awaited: object) -> Generator[object, None, object]:
    """Give the Task what the generator awaits, and then finish `step`, a new `anext` of it."""
    while True:
        try:
            yield awaited
        except BaseException as raised:
            error = raised
        else:
            return (yield from step)
        try:
            awaited = step.throw(error)
        except StopIteration as end:
            return end.value
        finally:
            del error  # its traceback holds this frame
