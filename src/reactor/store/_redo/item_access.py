"""Reading from bytecode what a function does with an attribute. No function is run.

An answer errs only on the safe side: any instruction that is not known here counts as a use that
may do anything.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType

ITEM = "[]"  # stands for a subscript, `in`, `len` or a test of truth
SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR")
TESTS = ("CONTAINS_OP", "TO_BOOL", "UNARY_NOT")
PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "PUSH_NULL")
# Each of these replaces its operands with its result.
OPERATIONS = frozenset(
    {"LOAD_ATTR", "LOAD_METHOD", "BINARY_OP", "BINARY_SUBSCR", "UNARY_NEGATIVE", "PRECALL", "CALL"}
    | {"BUILD_TUPLE", "BUILD_STRING", "FORMAT_VALUE", "FORMAT_SIMPLE"}
)


def direct_uses(code: CodeType, name: str) -> dict[int, str]:
    """Find the reads of an attribute whose value is used at once, and so is kept nowhere.

    Returns each one's offset, with `ITEM` or the name of the method that is called on the value.
    """
    steps, found = _steps_of(code), {}
    for index, step in enumerate(steps):
        if step.opname == "LOAD_ATTR" and step.argval == name and not _loads_method(step):
            use = _use_after(steps, index)
            if use is not None:
                found[step.offset] = use
    return found


def assignments(code: CodeType, name: str) -> Iterator[bool]:
    """Yield, for each assignment to an attribute of this name, whether it is a `+=` or a `-=`."""
    steps = _steps_of(code) if name in code.co_names else []
    for index, step in enumerate(steps):
        if step.opname == "STORE_ATTR" and step.argval == name:
            yield steps[index - 1].opname == "SWAP" and steps[index - 2].argrepr in ("+=", "-=")
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from assignments(constant, name)


def _use_after(steps: list[dis.Instruction], index: int) -> str | None:
    following = steps[index + 1]
    if _loads_method(following):
        return str(following.argval)
    if following.opname in TESTS or following.opname.endswith(("_IF_TRUE", "_IF_FALSE")):
        return ITEM
    if following.opname in ("PRECALL", "CALL") and following.arg == 1:
        function, owner = steps[index - 2], steps[index - 1]
        is_len = function.opname == "LOAD_GLOBAL" and function.argval == "len"
        return ITEM if is_len and owner.opname.startswith(PUSHES) and _effect(owner) == 1 else None
    depth = 0  # the values above the attribute's on the stack
    for position in range(index + 1, len(steps)):
        step = steps[position]
        if depth == 1 and (_is_subscript(step) or _begins_update(steps[position : position + 3])):
            return ITEM
        if not (step.opname.startswith(PUSHES) or (depth and step.opname in OPERATIONS)):
            break
        depth += _effect(step)
        if depth < 1:
            break
    return None


def _steps_of(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg)


def _loads_method(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _effect(step) == 1


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname in SUBSCRIPTS or (step.opname == "BINARY_OP" and step.argrepr == "[]")


def _begins_update(steps: list[dis.Instruction]) -> bool:
    """Whether these begin the likes of `container[key] += 1`."""
    is_copied = [(each.opname, each.arg) for each in steps[:2]] == [("COPY", 2)] * 2
    return is_copied and _is_subscript(steps[2])
