"""Damaged cubins and listings give `ws.Error`, or a result, and never anything else."""

import contextlib
import random
import re
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import warpsmith as ws
from support.edits import compiled, printed, spread, triangle
from warpsmith.edit.files import read_kernels

NAMED = ".params p:8\n.reg a[2], b\n.pred q\nLDC.64 a, c[0x0][p]\nx: LDG.E b, [a.64]\nVOTE.ANY q, PT\n@q BRA x\nEXIT"
EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x10\0\0\0", b"\1", b"\x80"]
PIECES = [*"[](),:;.@|`-\n\0é٣", "/*", "*/", "(*", "0x", "9" * 5000, "-1", "R255", "/*0010*/", ".raw", ".kernel k\n"]


def damaged_cubin(cubin, rng):
    data = bytearray(cubin)
    table = int.from_bytes(cubin[40:48], "little")
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = rng.randrange(*rng.choice([(0, 64), (0, len(data)), (0, len(data) // 3), (table, len(data))]))
        piece = rng.choice([*EXTREMES, rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)])])
        data[at : at + len(piece)] = piece
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def damaged_listing(listing, rng):
    lines = listing.split("\n")
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.choice([at for at, line in enumerate(lines) if not line.startswith(".elf")])
        words = re.findall(r"\w+|.", lines[at]) or [""]
        words[rng.randrange(len(words))] = rng.choice(["", *PIECES, *re.findall(r"\w+", rng.choice(lines))])
        lines[at] = rng.choice(["".join(words)] * 3 + ["", rng.choice(lines), lines[at][: len(lines[at]) // 2]])
    return "\n".join(lines[: rng.randrange(len(lines))] if rng.random() < 0.05 else lines)


def fuzz(cubins, listings, seeds):
    """Returns how many inputs were taken, and how many refused."""
    taken = 0
    for seed in seeds:
        print(seed, flush=True)
        rng = random.Random(seed)
        cubin, listing = damaged_cubin(rng.choice(cubins), rng), damaged_listing(rng.choice(listings), rng)
        with contextlib.suppress(ws.Error):
            ws.load(cubin)
            text = ws.disassemble_cubin(cubin)
            assert ws.assemble_cubin(text) == cubin
            taken += 1
            ws.assemble_cubin(spread(text).replace(".shared 0", ".shared 16").replace(".params 8", ".params 16"))
        with contextlib.suppress(ws.Error):
            ws.disassemble_cubin(ws.assemble_cubin(listing, None if "sm_" in listing else "sm_86"))
            taken += 1
            read_kernels(listing, "sm_86")
    return taken, 2 * len(seeds) - taken


def samples(vendor):
    if not vendor:
        cubins = [triangle(ws.SM86), triangle(ws.SM90)]
        return cubins, [*map(ws.disassemble_cubin, cubins), NAMED, "Function:k\nL:\n01:-:1:Y:4\t@P0 BRA L;"]
    cubins = [compiled("sm_86"), compiled("sm_90", "-rdc=true")]
    listings = [ws.disassemble_cubin(cubin, kernel=name) for cubin in cubins for name in ("switches", "shares")]
    return cubins, [*listings, printed(cubins[0], "nvdisasm", "-hex"), printed(cubins[0], "cuobjdump", "-sass")]


def test_damage_gives_only_our_errors_within_a_cap_on_time_and_memory():
    paths = [str(Path(each.__file__).parents[1]) for each in (ws, sys.modules["support"])]
    command = [sys.executable, __file__, "0", "500"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PYTHONPATH": ":".join(paths)}, check=False)
    assert done.returncode == 0, done.stdout[-20:] + done.stderr
    assert min(map(int, done.stdout.splitlines()[-1].split())) > 200


if __name__ == "__main__":  # python test_fuzzing.py FIRST_SEED STOP [vendor]
    inputs, seeds = samples(vendor=len(sys.argv) > 3), range(int(sys.argv[1]), int(sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60 + len(seeds),) * 2)
    warnings.simplefilter("ignore", ws.ListingWarning)
    print(*fuzz(*inputs, seeds))
