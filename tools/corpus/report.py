"""How much of a folder of cubins decodes by name, encodes to the same bytes and prints as nvdisasm prints it."""

import hashlib
import json
import random
from collections import Counter
from pathlib import Path

from support.corpus import code_words
from support.printing import mismatches
from support.vendor import nvdisasm
from warpsmith.isa.chips import Chip
from warpsmith.isa.codec import code_of, decode, encode
from warpsmith.isa.control import CONTROL_MASK

REQUIRED_SHARE = 0.999
_REGISTERS = 0xFF << 64 | 0xFFFFFFF << 12 | 15 << 122  # where most instructions have their guard, registers and reuse


def report(folder: Path, chip: Chip, sample_size: int, cache: Path) -> bool:
    counts = Counter(word for cubin in sorted(folder.glob("*.cubin")) for word in code_words(cubin.read_bytes()))
    unknown: Counter[int] = Counter()
    changed = 0
    for word, count in counts.items():
        if instruction := decode(word, chip):
            changed += count * (encode(instruction, chip) != word)
        else:
            unknown[word] = count
    sample = _varied(list(counts), sample_size)
    wrong = mismatches(sample, chip, _cached_nvdisasm(sample, chip, cache), known_only=True)
    share = 1 - unknown.total() / counts.total()
    print(
        f"{chip}: {share:.4%} of {counts.total():,} instructions decode by name ({unknown.total():,} do not); "
        f"{changed} encode differently; {len(wrong)} of {len(sample):,} distinct words print differently"
    )
    commonest = [word for word, _ in unknown.most_common(10)]
    for word, text in zip(commonest, nvdisasm(commonest, chip.name), strict=True):
        print(f"  unknown {word:#034x} {text}")
    for ours, theirs in wrong[:10]:
        print(f"  we print {ours}\n  nvdisasm {theirs}")
    return share >= REQUIRED_SHARE and not changed and not wrong


def _varied(words: list[int], size: int) -> list[int]:
    """A sample that takes rare opcodes and modifiers first."""
    random.Random(0).shuffle(words)
    seen: Counter[int] = Counter()

    def earlier_of_its_kind(word: int) -> int:
        kind = word & ~(CONTROL_MASK | _REGISTERS | 0xFFFFFF << 40)
        seen[kind] += 1
        return seen[kind]

    return sorted(words, key=earlier_of_its_kind)[:size]


def _cached_nvdisasm(words: list[int], chip: Chip, cache: Path) -> list[str | None]:
    path = cache / f"{chip}.{hashlib.sha256(code_of(words)).hexdigest()[:16]}.json"
    if not path.exists():
        path.write_text(json.dumps(nvdisasm(words, chip.name)))
    return json.loads(path.read_text())
