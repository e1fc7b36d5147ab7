"""The checker's entry points, and the list of its analyses."""

from collections.abc import Iterable, Iterator, Sequence

from warpsmith.check.finding import Finding, HazardError, Kind
from warpsmith.check.program import Program
from warpsmith.check.registers import undeclared_registers, unwritten_registers
from warpsmith.check.reuse import stale_reuses
from warpsmith.check.scoreboards import missing_waits
from warpsmith.check.stalls import short_stalls
from warpsmith.check.waits import ineffective_waits
from warpsmith.cubin import read_cubin
from warpsmith.cubin.image import KernelImage
from warpsmith.errors import InputError
from warpsmith.isa.chips import chip_named
from warpsmith.origin import Origin

_ELF_MAGIC = b"\x7fELF"


def check(image: bytes, arch: str | None = None) -> list[Finding]:
    """The hazards in each kernel of a cubin, or in bare instruction words for `arch`."""
    return [each for kernel in _kernels(image, arch) for each in _in_order(_hazards(*kernel))]


def notes(image: bytes, arch: str | None = None) -> list[Finding]:
    """What `verify` refuses beyond hazards. Compilers read unwritten registers on purpose."""
    return [each for program, _ in _kernels(image, arch) for each in _in_order(_oddities(program))]


def verify(image: KernelImage, origins: Sequence[Origin]) -> None:
    """Raises `HazardError` for any hazard or note. `origins` has an entry for each instruction."""
    program = Program(image.name, image.chip, image.code)
    if findings := _in_order([*_hazards(program, image.registers), *_oddities(program)]):
        raise HazardError(findings, origins)


def _kernels(image: bytes, arch: str | None) -> Iterator[tuple[Program, int | None]]:
    """Each kernel, and how many registers it declares."""
    if not isinstance(image, bytes | bytearray | memoryview):
        raise InputError(f"expected a cubin or instruction words as bytes, got {type(image).__name__}")
    image, chip = bytes(image), None if arch is None else chip_named(arch)
    if image.startswith(_ELF_MAGIC):
        for kernel in read_cubin(image):
            if chip and chip.sm != kernel.chip.sm:
                raise InputError(f"this cubin is for {kernel.chip}, not {chip}")
            yield Program(kernel.name, kernel.chip, kernel.code), kernel.registers
    elif chip:
        yield Program("", chip, image), None
    else:
        raise InputError("this is not a cubin; to check bare instruction words, give their arch")


def _hazards(program: Program, declared_registers: int | None) -> Iterator[Finding]:
    if program.obstacle:
        yield program.obstacle
        return
    yield from short_stalls(program)
    yield from missing_waits(program)
    yield from ineffective_waits(program)
    yield from stale_reuses(program)
    if declared_registers is not None:
        yield from undeclared_registers(program, declared_registers)


def _oddities(program: Program) -> Iterator[Finding]:
    if not program.obstacle:
        yield from unwritten_registers(program)
        yield from _missing_exits(program)


def _missing_exits(program: Program) -> Iterator[Finding]:
    lasts = [block[-1] for block in program.blocks.values()]
    for at in [at for at in lasts if program.end in program.successors(at)] if lasts else [0]:
        yield program.finding(
            Kind.MISSING_EXIT,
            "a thread can run off the end of the code",
            at,
            reason="Whatever follows the kernel in memory would run next.",
            fix="end every path with EXIT.",
        )


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    """By offset, and only the first for each pair of instructions."""
    firsts: dict[tuple[int, int | None, Kind | None], Finding] = {}
    for finding in findings:
        alone = finding.other_offset is None
        firsts.setdefault((finding.offset, finding.other_offset, finding.kind if alone else None), finding)
    return sorted(firsts.values(), key=lambda finding: finding.offset)
