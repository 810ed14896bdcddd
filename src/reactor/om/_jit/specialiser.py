"""Partial evaluation: runs the interpreter's own machine on operands that are unknown.

The machine expands definitions, moves operands and folds constants as it always does. An operation
calls the specialiser only when it needs the value of an `Unknown`, and the specialiser then adds
instructions to the graph.

A run-time test gives a `Conditional` of two operands, its arms. It usually becomes a `select`.
If the machine needs to know which arm it has, the path forks: the specialiser decides for one arm,
and later runs the program again from the start for the other.

The machine also charges the real budget as it always does, with upper bounds for unknown sizes. So
native code exists only for cases that the interpreter would finish within the budget.
"""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from reactor.om._budget import OmError
from reactor.om._jit.arithmetic import COMPARISONS
from reactor.om._jit.graph import FALSE, TRUE
from reactor.om._jit.symbols import OBJECT, Boxed, Conditional, NotCompilable, Numeric, Symbols
from reactor.om._machine import Machine
from reactor.om._running import EnvironmentSnapshot
from reactor.om._terms import OperandLike, Term, lift

MAX_STEPS = 20_000  # on one path
MAX_PATHS = 32
MAX_OUTPUT = 64
MAX_ARMS = 24  # nested in one another
MAX_INSTRUCTIONS = 5000  # LLVM cannot be interrupted, so it is never given much
UNROLLED = 500  # instructions, after which deeply nested arms are left to the interpreter
SLICE = 200  # steps between checks of the deadline


class TooSlow(Exception):
    """The attempt has used up its CPU time."""


class Unmergeable(Exception):
    """The arms of a choice do more than give equal numbers of operands, so the path must fork."""


class Path(NamedTuple):
    """One way through a program, and its output."""

    condition: str  # true at run time if the path is taken and nothing on it fails
    values: list[Boxed]
    routed: bool  # whether the output names a target


class Specialiser:
    """Finds the paths through one program. `deadline` is in this thread's CPU time."""

    def __init__(self, symbols: Symbols, snapshot: EnvironmentSnapshot, deadline: float) -> None:
        self.symbols, self.snapshot, self.deadline = symbols, snapshot, deadline
        self.untried: deque[list[bool]] = deque([[]])  # the `script` of each path to explore
        self.reason = "no operands of these types can give a result"  # why a path was given up
        # The state of the current path:
        self.script: list[bool] = []  # the decisions to replay, which lead to this path
        self.decided: dict[str, bool] = {}  # the conditions forced so far, in order
        self.fails = FALSE  # the condition under which the interpreter must take over
        self.arms = 0  # how many arms are being tried, one inside another

    def explore(self, terms: tuple[Term, ...], operands: tuple[Term, ...]) -> list[Path]:
        """Run the program once for each path, and return the paths that can give a result."""
        paths = []
        for _ in range(MAX_PATHS):
            if not self.untried:
                break
            self.script, self.decided, self.fails = self.untried.popleft(), {}, FALSE
            try:
                path = self.follow(terms, operands)
            except (NotCompilable, OmError) as error:
                self.reason = str(error)
            else:
                if path.condition != FALSE:
                    paths.append(path)
        return paths

    def follow(self, terms: tuple[Term, ...], operands: tuple[Term, ...]) -> Path:
        """Run the program from the start, replaying the decisions in `script`."""
        symbols, target_operators = self.symbols, self.snapshot.target_operators
        machine = Machine()
        machine.begin(self.snapshot.scope, ())
        machine.feed(terms, operands)
        machine.steps, machine.specialiser = min(machine.steps, MAX_STEPS), self
        output = self.finish(machine)
        names = [term for term in output if type(term) is str]
        if len(output) > MAX_OUTPUT or any(name not in target_operators for name in names):
            raise NotCompilable("its output is long, or has operators that are not targets")
        values = [
            Boxed(OBJECT, symbols.address(target_operators[term]))
            if isinstance(term, str)
            else symbols.boxed(term)
            for term in output
        ]
        fails = symbols.either(self.fails, *(value.fails for value in values))
        taken = (each if yes else symbols.negate(each) for each, yes in self.decided.items())
        return Path(symbols.both(*taken, symbols.negate(fails)), values, bool(names))

    def finish(self, machine: Machine) -> list[Term]:
        while True:
            if time.thread_time() > self.deadline:
                raise TooSlow
            if len(self.symbols.names) > MAX_INSTRUCTIONS:
                raise NotCompilable("it has too many operations")
            if machine.advance(SLICE):
                return machine.output

    def decide(self, condition: str) -> bool:
        """Fix a condition's value on this path. At a new fork, take True and queue False."""
        if condition not in self.decided:
            if self.arms:
                raise Unmergeable
            if len(self.decided) < len(self.script):
                self.decided[condition] = self.script[len(self.decided)]
            else:
                self.untried.append([*self.decided.values(), False])
                self.decided[condition] = True
        return self.decided[condition]

    def guard(self, *conditions: str) -> None:
        """Leave the evaluation to the interpreter if any of these conditions holds at run time."""
        self.fails = self.symbols.either(self.fails, *conditions)
        if self.fails == TRUE:
            raise NotCompilable("an operation on numbers is given something else")

    def choice(self, condition: str, yes: OperandLike, no: OperandLike) -> OperandLike:
        """A `Conditional` of two operands, or one of them if the condition makes no difference."""
        if condition == TRUE or yes is no:
            return yes
        return no if condition == FALSE else Conditional(condition, yes, no, self.decide)

    # The `PartialEvaluator` protocol, which the operations call

    def choose(self, no: OperandLike, yes: OperandLike, test: OperandLike) -> OperandLike:
        return self.choice(self.symbols.truth(test), yes, no)

    def equal(self, first: OperandLike, second: OperandLike) -> OperandLike:
        condition, fails = self.symbols.same(first, second, False)
        self.guard(fails)
        return self.choice(condition, True, False)

    def logic(self, name: str, first: OperandLike, second: OperandLike) -> OperandLike:
        join = self.symbols.both if name == "and" else self.symbols.either
        return self.choice(join(self.symbols.truth(first), self.symbols.truth(second)), True, False)

    def compute(self, name: str, *terms: OperandLike) -> OperandLike:
        symbols = self.symbols
        if name in ("==", "!="):
            condition, fails = symbols.same(terms[0], terms[1], True)
            self.guard(fails)
            return self.choice(condition, name == "==", name != "==")
        numbers, failures = zip(*map(symbols.as_number, terms), strict=True)
        self.guard(*failures)
        if name in COMPARISONS:
            condition, fails = symbols.compare(name, *numbers)
            self.guard(fails)
            return self.choice(condition, True, False)
        if len(numbers) == 2:
            number, fails = symbols.binary(name, *numbers)
        else:
            number, fails = symbols.unary(name, *numbers)
        self.guard(fails)
        return Numeric(number)

    def dequote(self, machine: Machine, term: OperandLike) -> tuple[Term, ...]:
        """The terms inside an operand. A choice forks the path unless its arms can merge."""
        while type(term) is Conditional:
            if term.condition not in self.decided:
                try:
                    return self.merge(machine, term)
                except Unmergeable:
                    if self.arms:
                        raise
            term = term.force()
        return lift(term).terms

    def merge(self, machine: Machine, choice: Conditional) -> tuple[Term, ...]:
        """Evaluate both arms, and return a `Conditional` for each pair of their operands."""
        if self.arms >= MAX_ARMS or (self.arms > 2 and len(self.symbols.names) > UNROLLED):
            raise NotCompilable("its branches nest too deep")
        (yes, yes_fails, yes_left), (no, no_fails, no_left) = (
            self.try_arm(machine, arm) for arm in (choice.yes, choice.no)
        )
        if yes is not None and no is not None and len(yes) != len(no):
            raise Unmergeable
        self.guard(self.symbols.select(choice.condition, "i1", yes_fails, no_fails))
        used = machine.steps - min(yes_left, no_left)
        machine.steps -= used
        # The interpreter may evaluate the rest of an arm on top of what the arm's first operand has
        # started, and so go deeper than the arm did alone. Reserve depth for that.
        machine.max_depth -= 4 * used
        if yes is None or no is None:
            return tuple(yes or no or ())
        return tuple(self.choice(choice.condition, *pair) for pair in zip(yes, no, strict=True))

    def try_arm(
        self, machine: Machine, arm: OperandLike
    ) -> tuple[list[OperandLike] | None, str, int]:
        """Evaluate one arm, and return its output, its failure condition and the steps left.

        The output is None if the arm always fails.
        """
        before, self.fails = self.fails, FALSE
        self.arms += 1
        try:
            inner = machine.branch(())
            inner = inner.branch(self.dequote(inner, arm))
            output = self.finish(inner)
            operands = [term for term in output if not isinstance(term, str)]
            if len(operands) < len(output):
                raise Unmergeable
            return operands, self.fails, inner.steps
        except (NotCompilable, OmError):
            return None, TRUE, machine.steps
        finally:
            self.fails = before
            self.arms -= 1
