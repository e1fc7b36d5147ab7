"""The IR under construction, and the Python line that each instruction comes from."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

from warpsmith.errors import BuildError
from warpsmith.isa.op import Variant
from warpsmith.isa.operands import UR, R, Reg
from warpsmith.origin import Origin, describe
from warpsmith.passes.ir import Arg, Block, Function, Node, Ref, Scope, Virtual, copy, fresh

_BUILDER = (__package__, f"{__package__}.maths")
_PLUMBING = ("contextlib", "functools")

Word = Ref | int | Reg
"""One register's worth of a value: a virtual register, known bits, or PT."""


class Trace:
    def __init__(self, function: Function, root: CodeType) -> None:
        """Origins stop at `root`, which calls the kernel. Holding its frame would keep its callers' arrays alive."""
        self.function, self._root = function, root
        self.chip = function.chip
        self._entry = Block(Scope())
        self._prologue, self.block = Block(self._entry.scope), Block(self._entry.scope)
        function.blocks += [self._entry, self._prologue, self.block]

    def origin(self) -> Origin:
        stack = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not self._root:
            names = frame.f_globals
            if names.get("__package__") not in _BUILDER and names.get("__name__") not in _PLUMBING:
                stack.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        return tuple(stack)

    def error(self, problem: str, fix: str = "") -> BuildError:
        return BuildError(f"{problem}\n  {describe(self.origin())}" + (f"\n  Fix: {fix}" if fix else ""))

    def append(self, node: Node) -> Node:
        if self.block.exact and node.ctl is None:
            raise self.error("only asm calls can add instructions inside k.exact()", "compute this before the block.")
        self.block.nodes.append(node)
        return node

    def emit(self, variant: Variant, guard: Ref | Reg | None = None, /, **args: Arg) -> Node:
        return self.append(Node.of(variant, self.origin(), guard, **args))

    def compute(self, variant: Variant, /, **sources: Arg) -> Ref:
        """Emits an instruction whose result `d` is a new value."""
        result = fresh(R, variant.slots[variant.position["d"]].width)
        self.emit(variant, d=result, **sources)
        return result

    def move(self, to: Virtual, word: Word) -> None:
        self.append(copy(to, word, self.origin()))

    def joined(self, words: tuple[Word, ...]) -> Ref | int:
        """One operand for all of `words`. Known bits stay an immediate only if they stand alone."""
        if len(words) == 1 and not isinstance(words[0], Reg):
            return words[0]
        return self.in_registers(words)

    def in_registers(self, words: tuple[Word, ...]) -> Ref:
        virtuals = []
        for word in words:
            virtuals.append(word.values[0] if isinstance(word, Ref) else Virtual(R))
            if not isinstance(word, Ref):
                self.move(virtuals[-1], word)
        return Ref(tuple(virtuals))

    def in_uniform(self, words: Sequence[Word]) -> Ref:
        """Copies in uniform registers, which stay beside their reader: it may want many side by side."""
        virtuals = tuple([Virtual(UR, variable=True) for _ in words])
        for virtual, word in zip(virtuals, words, strict=True):
            self.move(virtual, word)
        return Ref(virtuals)

    def start(self, block: Block) -> Block:
        self.function.blocks.append(block)
        self.block = block
        return block

    @contextlib.contextmanager
    def within(self, block: Block) -> Iterator[None]:
        """Appends to an earlier block for a while."""
        current, self.block = self.block, block
        try:
            yield
        finally:
            self.block = current

    def at_entry(self) -> contextlib.AbstractContextManager[None]:
        """For values that the whole kernel can use, whichever block asks first."""
        return self.within(self._entry)

    def after_entry(self) -> contextlib.AbstractContextManager[None]:
        """For what must follow all of those, and precede the kernel's own code."""
        return self.within(self._prologue)


def split(ref: Ref) -> tuple[Ref, ...]:
    return tuple([Ref((virtual,)) for virtual in ref.values])
