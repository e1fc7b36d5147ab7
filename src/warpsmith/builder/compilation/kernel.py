"""`@ws.kernel`: a Python function that builds and launches as a GPU kernel."""

import copy
import functools
import inspect
import math
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeVar, cast

from warpsmith import store
from warpsmith.builder.builder import Builder
from warpsmith.builder.compilation import cache
from warpsmith.builder.compilation.built import Built
from warpsmith.builder.compilation.constants import Constants, Varying, constant_names, identity_of, settled, text_of
from warpsmith.builder.compilation.misfits import naming_misfits
from warpsmith.builder.compilation.signature import Parameter, Signature, parameters_of
from warpsmith.builder.statements.habits import refuse_lost_updates
from warpsmith.builder.trace import Tracer
from warpsmith.cubin import ParamSlot, cluster_problem
from warpsmith.errors import BuildError, SpillWarning
from warpsmith.garbage import without_collection
from warpsmith.isa.chips import CHIPS, MAX_THREADS, RESERVED_REGISTERS, Chip, Feature, chip_named
from warpsmith.isa.families.fences import ACQBULK
from warpsmith.isa.families.flow import EXIT
from warpsmith.isa.occupancy import registers_for_block
from warpsmith.passes.allocate import OutOfRegisters, describe_spills
from warpsmith.passes.ir import IrFunction
from warpsmith.passes.pipeline import compile_function
from warpsmith.runtime import Device, Dims, Launcher, Param, Program, emulate, launch

Maker = TypeVar("Maker", bound=Callable[..., object])

_ATTEMPTS = ((False, False), (True, False), (False, True), (True, True))
"""Whether a build is frugal, and whether it may spill."""
_LAUNCH_OPTIONS = frozenset({"grid", "shared", "arch", "overwrites"})


class _Traced(NamedTuple):
    function: IrFunction
    slots: tuple[ParamSlot, ...]
    shared_bytes: int
    contract: tuple[Param, ...]
    indirect: bool


class Kernel:
    """What `ws.kernel` makes of a function. It is built for each target when that is first needed."""

    def __init__(
        self,
        function: Callable[..., None],
        threads: Varying[int | Sequence[int]],
        *,
        align: int | Mapping[str, int] | None = None,
        registers: Varying[int | None] = None,
        archs: Sequence[str | Chip] | None = None,
        name: str | None = None,
        parameters: list[Parameter] | None = None,
        cluster: Varying[int | Sequence[int] | None] = None,
        dependent: bool = False,
        cooperative: bool = False,
        spill: bool | None = None,
    ) -> None:
        """As `kernel` describes. `parameters` stands in for the annotations of a function that takes `*arguments`."""
        if not inspect.isfunction(inner := inspect.unwrap(function)):
            raise BuildError(f"a kernel is made of a plain function, got {function!r}")
        self.function, self.__doc__ = function, function.__doc__
        self.name = name or re.sub(r"\W", "_", function.__name__, flags=re.ASCII)
        self.archs = [chip_named(arch) for arch in ([archs] if isinstance(archs, str | Chip) else archs or CHIPS)]
        self.dependent, self.cooperative = dependent, cooperative
        self._spill = not (function.__module__ or "").startswith("warpsmith.") if spill is None else spill
        self._parameters = parameters or parameters_of(function)
        self._align = self._alignments(align)
        self._varying = threads, registers, cluster
        if taken := _LAUNCH_OPTIONS.intersection(constant_names(function)):
            raise BuildError(
                f"kernel {self.name} must rename its parameter {min(taken)}, which is an option of launches"
            )
        self._settle(inner.__kwdefaults__ or {})

    def _settle(self, constants: Constants) -> None:
        """Sets all that depends on the compile-time parameters."""
        self.constants = constants
        """The values of its compile-time parameters, as far as it has them."""
        self._builds: dict[Chip, Built] = {}
        self._programs: dict[Chip, Program] = {}
        self._keys: dict[Chip, bytes | None] = {}
        self._specializations: dict[Hashable, Self] = {}
        self._launcher = Launcher(self)
        self._unset = [name for name in constant_names(self.function) if name not in constants]
        if self._unset and any(map(callable, self._varying)):
            return
        threads, registers, cluster = self._varying
        self.threads = _block_size(settled(threads, constants))
        self.cluster, limit = _cluster_size(settled(cluster, constants)), settled(registers, constants)
        if self.cooperative and (self.cluster or self.dependent):
            raise BuildError(f"kernel {self.name} is cooperative, so it cannot have clusters or be dependent")
        most = min(registers_for_block(chip, math.prod(self.threads)) for chip in self.archs)
        if limit is not None and not (isinstance(limit, Integral) and RESERVED_REGISTERS < int(limit) <= most):
            raise BuildError(f"with these threads, registers must be from 3 to {most}; got {limit!r}")
        self._registers = int(limit or most)

    @property
    def parameter_names(self) -> list[str]:
        """Those that a launch passes, in order."""
        return [each.name for each in self._parameters]

    def require_constants(self, constants: Constants) -> None:
        """Refuses a name that is none of its compile-time parameters."""
        known = constant_names(self.function)
        for name in constants:
            if name not in known:
                raise BuildError(
                    f"kernel {self.name} has no compile-time parameter {name}; it has {', '.join(known) or 'none'}. "
                    "They come after a * in its signature, and the others are passed by position"
                )

    def specialized(self, /, **constants: Any) -> Self:
        """The kernel with these values of its compile-time parameters. Equal values give the same kernel."""
        if not constants:
            return self
        if (key := identity_of(constants)) not in self._specializations:
            self.require_constants(constants)
            twin = copy.copy(self)
            twin._settle({**self.constants, **constants})
            self._specializations[key] = twin
        return self._specializations[key]

    def _alignments(self, align: int | Mapping[str, int] | None) -> Mapping[str, int]:
        arrays = [each.name for each in self._parameters if each.container]
        by_name = {} if align is None else align if isinstance(align, Mapping) else dict.fromkeys(arrays, align)
        for name, size in by_name.items():
            if name not in arrays or not isinstance(size, Integral) or size <= 0 or int(size).bit_count() != 1:
                raise BuildError(f"align needs array parameters of {self.name} and powers of two; got {name}: {size}")
        return {name: int(size) for name, size in by_name.items()}

    def build(self, /, arch: str | Chip, **constants: Any) -> Built:
        """Traces, compiles and checks, once for each target. It never reads the cache on disk."""
        if constants:
            return self.specialized(**constants).build(arch)
        chip = self._target(arch)
        if chip not in self._builds:
            with without_collection():
                self._builds[chip] = self._compile(self._trace(chip))
        return self._builds[chip]

    def program(self, chip: Chip) -> Program:
        """What launches run, from the cache on disk if it is there."""
        if chip not in self._programs:
            target = self._target(chip)
            built = self._builds.get(target)
            self._programs[chip] = built.program if built else self._through_cache(target)
        return self._programs[chip]

    def awaits_building(self, chip: Chip) -> bool:
        """Whether a build in another process would save this one from tracing."""
        target = self._target(chip)
        key = None if chip in self._programs or target in self._builds else self._untraced_key(target)
        return key is not None and store.fetch(key) is None

    def _target(self, arch: str | Chip) -> Chip:
        if self._unset:
            raise BuildError(f"kernel {self.name} needs its compile-time parameter {self._unset[0]}; pass it by name")
        chip = chip_named(arch)
        own = [each for each in self.archs if each.sm == chip.sm and each.accelerated]  # a chip runs its `a` target
        if chip not in self.archs and not own:
            raise BuildError(f"kernel {self.name} is for {', '.join(map(str, self.archs))}, not {chip}")
        return chip if chip in self.archs else own[0]

    def _untraced_key(self, chip: Chip) -> bytes | None:
        """A library kernel is fixed by Warpsmith's source and the values that its function has captured."""
        if chip not in self._keys:
            causes = self.function, self._parameters, self.constants, self._align, self._registers
            self._keys[chip] = cache.key_for(chip, causes, self._image_options())
        return self._keys[chip]

    def _image_options(self) -> tuple[object, ...]:
        """Those that leave no mark on a trace."""
        return self.threads, self.name, self.cluster, self.dependent, self.cooperative, self._spill

    @without_collection()
    def _through_cache(self, chip: Chip) -> Program:
        traced, key = None, self._untraced_key(chip)
        if key is None:
            traced = self._trace(chip)
            key = cache.key_for(traced, self._image_options())
        if key and (program := cache.load(key)):
            return program
        self._builds[chip] = built = self._compile(traced or self._trace(chip))
        if key:
            cache.save(key, built.program, built.spills)
        return built.program

    def _trace(self, chip: Chip, frugal: bool = False) -> _Traced:
        if self.cluster and (problem := cluster_problem(self.cluster, chip)):
            raise BuildError(f"kernel {self.name}: {problem}")
        function = IrFunction(chip, [], self._registers - RESERVED_REGISTERS, frugal)
        k = Builder(Tracer(function, Kernel._trace.__code__), self.threads)
        k.cluster, k.cooperative = math.prod(self.cluster or ()), self.cooperative
        signature = Signature(self._parameters, k)
        with naming_misfits():
            returned = self.function(k, *signature.arguments, **self.constants)
        k.trace.refuse_if_spoilt()
        refuse_lost_updates(k.trace)
        if returned is not None:
            raise BuildError(f"kernel {self.name} returns a value; store results through a pointer instead")
        k.trace.emit(EXIT())
        k._finish_allocating()
        k.trace.close()
        if (
            self.dependent
            and chip.has(Feature.PDL)
            and not any(node.variant.op is ACQBULK for node in function.nodes())
        ):
            raise BuildError(f"kernel {self.name} is dependent, so it must call k.wait_for_previous()")
        contract = signature.contract(self._align)
        if not self.dependent:  # or the kernel before it may still be writing them
            signature.make_loads_read_only(contract)
        return _Traced(function, signature.slots, k.shared_bytes, contract, k.trace.is_indirect)

    def _compile(self, traced: _Traced) -> Built:
        """If registers run out, it starts again: frugally, and then with spills."""
        errors: list[str] = []
        for frugal, may_spill in _ATTEMPTS if self._spill else _ATTEMPTS[:2]:
            traced = self._trace(traced.function.chip, frugal) if errors else traced
            traced.function.may_spill = may_spill
            try:
                return self._built(traced)
            except OutOfRegisters as error:
                errors.append(str(error))
        # A frugal trace gives up uniform registers, so its error may be about what that has crowded.
        unhelped = "\n  Spilling is not enough: pins, exact blocks and wgmma keep their registers." * self._spill
        raise OutOfRegisters(errors[0] + unhelped)

    def _built(self, traced: _Traced) -> Built:
        function, slots, shared_bytes, contract, indirect = traced
        compiled = compile_function(function, self.name, slots, shared_bytes, self.threads)
        image = replace(compiled.image, cluster=self.cluster)
        dependent = self.dependent and function.chip.has(Feature.PDL)
        program = Program(
            image, contract, compiled.origins, dependent=dependent, cooperative=self.cooperative, indirect=indirect
        )
        spills = f"kernel {self.name} {describe_spills(function)}" if function.spilled else ""
        if spills:
            warnings.warn(spills, SpillWarning, stacklevel=1)
        return Built(program, compiled.instructions, spills)

    def launch(self, /, *args: Any, grid: Dims, shared: int = 0, **constants: Any) -> None:
        """Runs where the arrays are: on their GPU and current stream, or for host arrays in the emulator.

        `shared` is the size in bytes of `k.dynamic_shared`, and `constants` are compile-time parameters.
        """
        launcher = (self.specialized(**constants) if constants else self)._launcher
        if not launcher.shortcut(args, grid, None, shared):
            launcher.launch(args, grid, None, shared)

    def emulate(self, /, *args: Any, grid: Dims, arch: str | Chip = "sm_90", shared: int = 0, **constants: Any) -> None:
        """Runs on host arrays in the emulator, even where there is a GPU."""
        with emulate(arch):
            launch(self.specialized(**constants), args, grid, None, shared)

    def resident_blocks(self, device: Device, shared: int = 0) -> int:
        """How many of its blocks the device holds at once: the largest grid of a cooperative kernel."""
        return self.program(device.chip).resident_blocks(device.sm_count, shared)

    def __repr__(self) -> str:
        return f"<kernel {self.name} with {text_of(self.constants)}>" if self.constants else f"<kernel {self.name}>"


def kernel(
    *,
    threads: Varying[int | Sequence[int]],
    align: int | Mapping[str, int] | None = None,
    registers: Varying[int | None] = None,
    archs: Sequence[str | Chip] | None = None,
    name: str | None = None,
    cluster: Varying[int | Sequence[int] | None] = None,
    dependent: bool = False,
    cooperative: bool = False,
    spill: bool | None = None,
) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a kernel of a function whose first parameter is the builder.

    threads: the size of a block.
    align: the bytes that all arrays, or those named, must be aligned to. By default, each array's widest access.
    registers: the most that a thread may declare. By default, all that a block of this size can have.
    archs: the targets that it may be built for. By default, all.
    cluster: how many blocks form a cluster on sm_90. The grid counts blocks, and must be whole clusters.
    dependent: it calls `k.wait_for_previous()` before it touches global memory, so on sm_90 it may start early.
    cooperative: all its blocks are resident at once, as `k.grid_barrier()` needs. A larger grid is refused.
    spill: whether registers may go to local memory, with a warning. By default yours may, and the library's may not.

    The function's keyword-only parameters are compile-time parameters. `threads`, `registers` and `cluster` may be
    functions of those that they name.
    """
    return lambda function: Kernel(
        function,
        threads,
        align=align,
        registers=registers,
        archs=archs,
        name=name,
        cluster=cluster,
        dependent=dependent,
        cooperative=cooperative,
        spill=spill,
    )


def made_once(make: Maker) -> Maker:
    """`functools.cache` for a maker of kernels or their parts. Its own signature refuses value types as arguments."""
    return cast(Maker, functools.cache(make))


def _sizes(option: str, given: int | Sequence[int]) -> list[int]:
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(size, Integral) for size in sizes):
        raise BuildError(f"{option} must be an integer, or up to three; got {given!r}")
    return list(map(int, sizes))


def _cluster_size(cluster: int | Sequence[int] | None) -> tuple[int, int, int] | None:
    """A cluster of one block is no cluster."""
    x, y, z, *rest = *([] if cluster is None else _sizes("cluster", cluster)), 1, 1, 1
    if len(rest) > 3:
        raise BuildError(f"cluster must be up to three sizes; got {cluster}")
    return None if x == y == z == 1 else (x, y, z)


def _block_size(threads: int | Sequence[int]) -> tuple[int, int, int]:
    sizes = _sizes("threads", threads)
    x, y, z = [*sizes, 1, 1, 1][:3]
    if not 0 < len(sizes) <= 3 or min(sizes) < 1 or x * y * z > MAX_THREADS or z > 64:
        raise BuildError(f"threads must be up to three sizes, at most {MAX_THREADS} in all and 64 deep; got {threads}")
    return x, y, z
