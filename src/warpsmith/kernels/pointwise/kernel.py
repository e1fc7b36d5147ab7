"""The kernel of a pointwise program over arrays.

The first blocks each take a whole tile, with no test of bounds and no branch. The rest take what is left, an element
to a thread. A thread whose tile holds a value that needs one of the long paths of `maths` stores nothing, and does its
elements again in that second way, which gives the same bits.
"""

from collections.abc import Sequence
from typing import Any

from warpsmith.build import F64, U32, Builder, Kernel, Ptr, Strided, Value
from warpsmith.build.narrow import Flag
from warpsmith.build.rare import speculating
from warpsmith.build.signature import Parameter
from warpsmith.kernels.pointwise.addressing import Index, Walker, size_parameters
from warpsmith.kernels.pointwise.layout import THREADS, Layout, Walk
from warpsmith.pointwise import Element, Evaluator, Program


def used_by(program: Program) -> tuple[list[int], list[int]]:
    """The positions of the arguments that the kernel takes: the arrays, and the numbers."""
    used = sorted({*program.reads, *program.writes})
    numbers = [at for at in used if program.parameters[at].is_number]
    return [at for at in used if at not in numbers], numbers


def make_kernel(program: Program, elements: Sequence[Element], layout: Layout) -> Kernel:
    """It takes the arrays that the program uses, its results as `elements`, its numbers, and the layout's sizes."""
    arrays, numbers = ([program.parameters[at] for at in own] for own in used_by(program))
    pointers = [(each.name, each.element) for each in arrays] + [(f"out[{at}]", e) for at, e in enumerate(elements)]
    scalars = [(each.name, U32 if each.element is Flag else F64) for each in numbers] + size_parameters(layout)
    parameters = [Parameter(name, Ptr, element, (Strided,)) for name, element in pointers]
    parameters += [Parameter(name, None, element, ()) for name, element in scalars]

    def pointwise(k: Builder, *arguments: Any) -> None:
        _Thread(k, program, elements, layout, arguments).run()

    return Kernel(pointwise, THREADS, None, None, None, program.name, parameters=parameters)


class _Thread:
    def __init__(
        self, k: Builder, program: Program, elements: Sequence[Element], layout: Layout, arguments: Sequence[Any]
    ) -> None:
        self.k, self.program, self.elements, self.layout = k, program, elements, layout
        arrays, numbers = used_by(program)
        rest = iter(arguments[len(layout.accesses) :])
        self.numbers = {at: next(rest) for at in numbers}
        self.count, self.tiles = next(rest), next(rest)
        self.walker = Walker(k, layout, arguments[: len(layout.accesses)], rest)
        operands = dict(zip(arrays, self.walker.operands, strict=False))
        self.sources = {at: operands[at] for at in arrays if at in program.reads}
        self.targets = [operands[at] for at in program.writes] + self.walker.operands[len(arrays) :]

    def run(self) -> None:
        k, run, runs, index = self.k, self.layout.run, self.layout.runs, type(self.count)
        block, thread, tiles = k.block_id.x.to(index), k.thread_id.x.to(index), self.tiles.to(index)
        first = block * (THREADS * run * runs) + thread * run
        may_fail = runs > 0 and self._whole_tile(first)
        alone = tiles * (THREADS * run * runs) + (block - tiles) * THREADS + thread
        if not may_fail:
            k.exit_if(alone >= self.count)
            self._one_element(alone)
            return
        failed = k.block_id.x < self.tiles
        start = k.select(failed, first, alone)
        k.exit_if(start >= self.count)
        with k.loop(0, k.select(failed, k.const(U32, run * runs), 1)) as step:
            self._one_element(start + (step // run * (THREADS * run) + step % run).to(index))

    def _whole_tile(self, first: Index) -> bool:
        """Ends the threads that have done their part of a tile, and says whether any may not have."""
        k, run = self.k, self.layout.run
        aheads = [THREADS * run * at for at in range(self.layout.runs)]
        with k.if_(k.block_id.x < self.tiles):
            with speculating() as speculation:
                results = self._compute(first, aheads, run)
            with k.if_(speculation.failed is None or ~speculation.failed):
                self._store(first, aheads, results)
                k.exit()
        return speculation.failed is not None

    def _one_element(self, position: Index) -> None:
        self._store(position, [0], self._compute(position, [0], 1))

    def _compute(self, position: Index, aheads: Sequence[int], run: int) -> list[list[Sequence[Value]]]:
        """For each run, what each target gets. All the loads come first, to be in flight together."""
        constant = [at for at, source in self.sources.items() if source.access.walk is Walk.CONSTANT]
        shared = self.numbers | {at: self.k.load(self.sources[at].pointer) for at in constant}
        varying = {at: source for at, source in self.sources.items() if at not in constant}
        loaded = [{at: self.walker.load(own, position, ahead, run) for at, own in varying.items()} for ahead in aheads]
        evaluate = Evaluator(self.k, self.program)
        results = [
            [evaluate(shared | {at: each[step] for at, each in values.items()}, self.elements) for step in range(run)]
            for values in loaded
        ]
        return [list(zip(*by_element, strict=True)) for by_element in results]

    def _store(self, position: Index, aheads: Sequence[int], results: Sequence[Sequence[Sequence[Value]]]) -> None:
        for ahead, by_target in zip(aheads, results, strict=True):
            for target, values in zip(self.targets, by_target, strict=True):
                self.k.store_vec(self.walker.pointer(target, position, ahead), values)
