"""The operands that are known only at run time, and the instructions that test and convert them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from reactor.om._jit.arithmetic import HIGHEST, LOWEST, ArithmeticGraph, Number, constant
from reactor.om._jit.graph import FALSE, TRUE
from reactor.om._numbers import number_in, same_value
from reactor.om._terms import OperandLike, Unknown, depth_of, equal, is_empty, lift, size_of, write
from reactor.om._values import LONGEST_NATIVE_TEXT, value_of

INTEGER, FLOAT, OBJECT = "0", "1", "2"  # the tags of `Boxed`
NO_NUMBER = (constant(0), TRUE)
MAX_CHOICES = 48  # in one chain, because the methods of `Symbols` recurse on it
MAX_COMPARISONS = 2000
FEW_TEXTS = 4  # up to this many direct comparisons are quicker than one look-up
# A constant that no other text normalises to, so that a direct comparison is enough. `K`, `;` and
# the backquote are left out because each is also the NFD of a character outside ASCII.
UNIQUE_NFD = re.compile(r"[^\0K;`\x80-\U0010ffff]+")


class NotCompilable(Exception):
    """A path depends on more than native code can know, so it is left to the interpreter."""


class Boxed(NamedTuple):
    """The IR values from which native code makes the Python object for an operand."""

    tag: str
    payload: str  # the bits of a number, or the address of an object
    fails: str = FALSE


class Numeric(Unknown):
    """A number that is known only at run time."""

    def __init__(self, number: Number) -> None:
        self.size, self.depth, self.number = size_of(0), 1, number

    def force(self) -> OperandLike:
        raise NotCompilable("it needs the text of a number")


class Text(Unknown):
    """A `str` operand that is known only at run time.

    `token` names the IR value that the `InternTable` gives for the text. The code looks that up
    only if `is_looked_up`.
    """

    def __init__(self, pointer: str, length: str, token: str) -> None:
        self.size, self.depth = 2 + 4 * LONGEST_NATIVE_TEXT, 1  # NFD is at most four times as long
        self.pointer, self.length, self.token = pointer, length, token
        self.is_looked_up = False
        self.compared: dict[str, str] = {}  # the constants that it is compared with directly

    def force(self) -> OperandLike:
        raise NotCompilable("it needs the characters of a text")


class Conditional(Unknown):
    """The operand `yes` if `condition` holds at run time, and otherwise the operand `no`."""

    def __init__(
        self, condition: str, yes: OperandLike, no: OperandLike, decide: Callable[[str], bool]
    ) -> None:
        self.size, self.depth = max(size_of(yes), size_of(no)), max(depth_of(yes), depth_of(no))
        self.condition, self.yes, self.no, self.decide = condition, yes, no, decide
        self.height: int = 1 + max(getattr(yes, "height", 0), getattr(no, "height", 0))
        # Choices share their arms, so `Symbols` caches its answers here to avoid exponential work.
        self.truth: str | None = None
        self.number: tuple[Number, str] | None = None
        self.boxed: Boxed | None = None
        if self.height > MAX_CHOICES:
            raise NotCompilable("it has too long a chain of choices")

    def force(self) -> OperandLike:
        return self.yes if self.decide(self.condition) else self.no


class Symbols(ArithmeticGraph):
    """A graph that can test, compare and box operands, both known and unknown.

    No method forces a choice, so each answer holds on every path.
    """

    def __init__(self) -> None:
        super().__init__()
        self.interned: dict[str, object] = {}  # the token of each constant, for `InternTable`
        self.comparisons = 0

    def truth(self, term: OperandLike) -> str:
        """The condition that the operand is true, which means not empty."""
        if type(term) is Conditional:
            if term.truth is None:
                yes, no = self.truth(term.yes), self.truth(term.no)
                term.truth = self.select(term.condition, "i1", yes, no)
            return term.truth
        if type(term) is Text:
            return self.negate(self.equals_text(term, ""))
        return TRUE if type(term) is Numeric or not is_empty(term) else FALSE

    def as_number(self, term: OperandLike) -> tuple[Number, str]:
        """The operand as a number, and the condition that it is not one native code can hold."""
        if type(term) is Conditional:
            if term.number is None:
                (yes, yes_fails), (no, no_fails) = self.as_number(term.yes), self.as_number(term.no)
                fails = self.select(term.condition, "i1", yes_fails, no_fails)
                term.number = self.pick(term.condition, yes, no), fails
            return term.number
        if type(term) is Numeric:
            return term.number, FALSE
        number = None if type(term) is Text or depth_of(term) > 1 else number_in(term)
        if number is None or (type(number) is int and not LOWEST <= number <= HIGHEST):
            return NO_NUMBER
        return constant(number), FALSE

    def same(self, first: OperandLike, second: OperandLike, by_value: bool) -> tuple[str, str]:
        """The test of `==` if `by_value`, or else of `=`, with its failure condition."""
        self.comparisons += 1
        if self.comparisons > MAX_COMPARISONS:
            raise NotCompilable("it compares too many choices")
        if by_value and Conditional in (type(first), type(second)):
            (left, left_fails), (right, right_fails) = self.as_number(first), self.as_number(second)
            if left_fails == right_fails == FALSE:
                return self.compare("==", left, right)
        if type(second) is Conditional or not isinstance(first, Unknown):
            first, second = second, first
        if type(first) is Conditional:
            yes, yes_fails = self.same(first.yes, second, by_value)
            no, no_fails = self.same(first.no, second, by_value)
            fails = self.select(first.condition, "i1", yes_fails, no_fails)
            return self.select(first.condition, "i1", yes, no), fails
        if type(first) is Numeric and type(second) is Numeric:
            if by_value:
                return self.compare("==", first.number, second.number)
            return self.same_text(first.number, second.number), FALSE
        if isinstance(second, Unknown) or max(depth_of(first), depth_of(second)) > 1:
            return FALSE, TRUE
        if isinstance(first, Unknown):
            return self.same_as_constant(first, second, by_value)
        return TRUE if (same_value if by_value else equal)(first, second) else FALSE, FALSE

    def same_as_constant(
        self, unknown: Unknown, term: OperandLike, by_value: bool
    ) -> tuple[str, str]:
        """`same` for a `Text` or a `Numeric`, and a known operand."""
        elements, number = lift(term).elements, number_in(term)
        text = write(elements, False)
        if type(unknown) is Text:
            if by_value:
                return (self.equals_text(unknown, text), FALSE) if number is None else (FALSE, TRUE)
            is_word = len(elements) <= 1 and lift(term).terms == elements
            return self.equals_text(unknown, text) if is_word else FALSE, FALSE
        assert isinstance(unknown, Numeric)
        if number is None or (not by_value and repr(number) != text):
            return FALSE, FALSE
        other, fails = self.as_number(term)
        if fails == TRUE:
            return FALSE, TRUE
        if by_value:
            return self.compare("==", unknown.number, other)
        return self.same_text(unknown.number, other), FALSE

    def equals_text(self, term: Text, text: str) -> str:
        """The condition that a run-time text, in NFD, equals a constant."""
        if not text:
            return self.add(f"icmp eq i64 {term.length}, 0")
        if (
            text not in term.compared
            and len(term.compared) < FEW_TEXTS
            and UNIQUE_NFD.fullmatch(text)
        ):
            given = f"ptr {term.pointer}, i64 {term.length}"
            expected = f"ptr {self.c_string(text.encode())}, i64 {len(text)}"
            term.compared[text] = self.add(f"call i1 @is_text({given}, {expected})")
        if text in term.compared:
            return term.compared[text]
        term.is_looked_up = True
        token = self.interned.setdefault(text, object())
        return self.add(f"icmp eq ptr {term.token}, {self.pointer(token)}")

    def boxed(self, term: OperandLike) -> Boxed:
        if type(term) is Conditional:
            if term.boxed is None:
                parts = zip(
                    ("i8", "i64", "i1"), self.boxed(term.yes), self.boxed(term.no), strict=True
                )
                term.boxed = Boxed(*(self.select(term.condition, *each) for each in parts))
            return term.boxed
        if type(term) is Numeric:
            tag = self.select(term.number.is_float, "i8", FLOAT, INTEGER)
            return Boxed(tag, self.payload(term.number))
        if type(term) is Text:
            return Boxed(OBJECT, self.add(f"ptrtoint ptr {term.pointer} to i64"))
        if depth_of(term) > 1:  # a list, which cannot be a shared constant: callers may change it
            return Boxed(OBJECT, "0", TRUE)
        return Boxed(OBJECT, self.address(value_of(term, 0)))
