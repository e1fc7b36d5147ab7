"""The kernels of a cubin, ours or NVIDIA's."""

from collections.abc import Mapping

from warpsmith.cubin import elf
from warpsmith.cubin.elf import Header, Section, damaged
from warpsmith.cubin.image import KernelImage, ParamSlot
from warpsmith.cubin.records import ENTRY, Compat, Info, Records
from warpsmith.errors import CubinError
from warpsmith.isa.chips import CHIPS, MAX_REGISTERS, WORD_BYTES, Chip

_OLD_ABI = 7  # before CUDA 13
_OLD_ACCELERATED, _ACCELERATED = 0x800, 0x8
_ABSENT = Section("", 0)


def read_cubin(data: bytes) -> list[KernelImage]:
    """Every kernel, in the file's order. Its `code` is the whole text section, padding included."""
    header, sections = elf.read_elf(bytes(data))
    named = {section.name: section for section in sections}
    chip = _chip(header, _records(named, ".nv.compat"))
    if ".symtab" not in named:
        raise damaged("it has no symbol table")
    registers = {row[0]: row[1] for row in _records(named, ".nv.info").every(Info.REGCOUNT, 2)}
    symbols = elf.read_symbols(named[".symtab"])
    entries = {symbol.section: at for at, symbol in enumerate(symbols) if symbol.other & ENTRY}
    images = []
    for index, entry in sorted(entries.items()):
        if index >= len(sections) or not sections[index].name.startswith(".text."):
            raise damaged("a kernel has no code")
        text = sections[index]
        images.append(_image(text, named, chip, registers.get(entry, text.info >> 24)))
    return images


def _records(named: Mapping[str, Section], name: str) -> Records:
    return Records(named.get(name, _ABSENT).data)


def _chip(header: Header, compat: Records) -> Chip:
    if header.abi_version <= _OLD_ABI:
        sm, accelerated = header.flags & 0xFF, header.flags & _OLD_ACCELERATED
    else:
        sm = header.flags >> 8 & 0xFF
        accelerated = header.flags & _ACCELERATED or compat.number(Compat.CUDA_ACCELERATOR_TARGET)
    name = f"sm_{sm}{'a' if accelerated else ''}"
    if name not in CHIPS:
        raise CubinError(f"this cubin is for {name}; compile it for one of {', '.join(CHIPS)}")
    return CHIPS[name]


def _image(text: Section, named: Mapping[str, Section], chip: Chip, registers: int) -> KernelImage:
    name = text.name.removeprefix(".text.")
    if not text.data or len(text.data) % WORD_BYTES:
        raise damaged(f"the code of {name} is not whole instructions")
    if not 0 < registers <= MAX_REGISTERS:
        raise damaged(f"{name} declares {registers} registers")
    if f".nv.info.{name}" not in named:
        raise damaged(f"{name} has no attributes")
    attributes = _records(named, f".nv.info.{name}")
    shared_bytes = max(named.get(f".nv.shared.{name}", _ABSENT).reserved_bytes - chip.shared_base, 0)
    if shared_bytes > chip.max_shared_bytes:
        raise damaged(f"{name} declares {shared_bytes} bytes of shared memory, more than {chip} has")
    barriers = attributes.number(Info.NUM_BARRIERS) or text.flags >> 20 & 0x1F  # where CUDA 12 counts them
    threads = next(((x, y, z) for x, y, z in attributes.every(Info.REQNTID, 3)), None)
    params = _params(name, attributes, chip)
    return KernelImage(name, chip, bytes(text.data), params, registers, shared_bytes, barriers, threads)


def _params(name: str, attributes: Records, chip: Chip) -> tuple[ParamSlot, ...]:
    found = [(place, sizing >> 18) for _, place, sizing in attributes.every(Info.KPARAM_INFO, 3)]
    found += [(place, sizing & 0xFFFF) for _, place, sizing in attributes.every(Info.KPARAM_INFO_V2, 3)]
    # ptxas may start a block of large or widely aligned parameters later in the bank.
    starts = [extent & 0xFFFF for _, extent in attributes.every(Info.PARAM_CBANK, 2)]
    skipped = starts[0] - chip.param_offset if starts else 0
    slots: list[ParamSlot] = []
    end = 0
    for ordinal, (place, size) in enumerate(sorted(found, key=lambda record: record[0] & 0xFFFF)):
        offset = skipped + (place >> 16)
        if place & 0xFFFF != ordinal or offset < end:
            raise damaged(f"parameter {ordinal} of {name} is missing or overlaps another")
        slots.append(ParamSlot(offset, size))
        end = offset + size
    return tuple(slots)
