"""Finding the cubins of fat binaries and of the files that hold them."""

import contextlib
import random
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import warpsmith as ws
from support.binaries import ADD, ADD_TWICE, COMPRESSIONS, archive, built, entry, fat_binary, linked
from support.edits import triangle
from support.training import ENVIRONMENT
from support.vendor import tool
from warpsmith.cubin import elf, hosts
from warpsmith.cubin.binary import Binary
from warpsmith.cubin.names import selected, shown

CUBIN = triangle(ws.SM90)
MIXED = fat_binary(entry(b"unknown", sm=61), entry(CUBIN), entry(b".version 9.0\0", kind=1), entry(b"?", kind=99))


def cubins_in(data):
    binary = Binary(data)
    return [binary.cubin(each).data for each in binary.members]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("kind", ["fat binary", "object", "archive", "library", "program"])
def test_it_finds_the_cubins_that_cuobjdump_does(kind, compression, tmp_path):
    (tmp_path / "file").write_bytes(built(kind, compression))
    subprocess.run([tool("cuobjdump"), "-xelf", "all", "file"], cwd=tmp_path, check=True, capture_output=True)
    expected = [each.read_bytes() for each in tmp_path.glob("*.cubin")]
    assert len(expected) >= 2
    assert sorted(cubins_in(built(kind, compression))) == sorted(expected)


def test_relocatable_code_counts_only_until_it_is_linked():
    unlinked = built("unlinked object")
    assert [each.chip.name for each in Binary(unlinked).members] == ["sm_86", "sm_90"]
    program = Binary(linked(unlinked))
    assert ([each.chip.name for each in program.members], program.passed_over) == (["sm_90"], {"unlinked copy": 3})


def test_what_it_cannot_read_is_counted_and_stops_nothing():
    binary = Binary(MIXED)
    assert (cubins_in(MIXED), binary.members[0].number) == ([CUBIN], 2)
    assert binary.passed_over == {"sm_61": 1, "PTX": 1, "unknown format": 1}
    assert ws.check(MIXED) == []


def test_fat_binaries_among_other_data_are_found_and_their_likenesses_are_not():
    assert cubins_in(archive(b"odd" + MIXED[:40] + bytes(9) + MIXED + MIXED[:12], b"text")) == [CUBIN]


@pytest.mark.parametrize(
    ("data", "arch", "reason"),
    [
        (MIXED, "sm_86", "no cubin for sm_86, only 1 sm_90, 1 sm_61, 1 PTX"),
        (fat_binary(entry(b"x", kind=1)), None, "no cubin that Warpsmith reads, only 1 PTX"),
        (archive(b"text"), None, "it has no GPU code"),
        (b"!<thin>\n", None, "thin archive"),
        (archive(MIXED)[:-9], None, "the file is damaged"),
        (MIXED[:-9], None, "cut short at byte"),
        (MIXED + b"junk", None, "there is no header at byte"),
        (fat_binary(entry(CUBIN, sm=86)), None, r"cubin 1 \(sm_86\): .* holds code for sm_90"),
        (fat_binary(entry(CUBIN[:500])), None, r"cubin 1 \(sm_90\): the cubin is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_nothing_to_check_is_no_clean_one(data, arch, reason):
    with pytest.raises(ws.Error, match=reason):
        ws.check(data, arch)


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
@pytest.mark.parametrize(
    ("claimed", "count", "reason"),
    [
        (len(CUBIN) - 1, 1, "does not unpack to its"),
        (len(CUBIN) + 1, 1, "does not unpack to its"),
        ((512 << 20) + 1, 1, "the limit is 512 MiB"),
        (400 << 20, 3, "the limit is 1 GiB more than 100 times"),
    ],
)
def test_unpacked_sizes_are_limited_and_not_trusted(compression, claimed, count, reason):
    with pytest.raises(ws.Error, match=reason):
        ws.check(fat_binary(*[entry(CUBIN, compression=compression, claimed_bytes=claimed)] * count))


def test_entries_are_limited(monkeypatch):
    monkeypatch.setattr(hosts, "MAX_ENTRIES", 10)
    assert len(Binary(MIXED * 2).members) == 2
    with pytest.raises(ws.InputError, match="over 10 fat binaries and entries"):
        Binary(MIXED * 2 + fat_binary())


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (ADD, {ADD}),
        ("demo::add", {ADD, ADD_TWICE}),
        ("9add_tw", {ADD_TWICE}),
        ("add<77>(int *)", {ADD}),
        ("void demo::add<77>(int*)", {ADD}),
        ("scale", {"scale"}),
        ("scal", {"scale", "scale2"}),
        ("fill", {"_Z4fillPi"}),
    ],
)
def test_a_whole_name_selects_before_a_part(part, expected):
    assert selected([ADD, ADD_TWICE, "scale", "scale2", "_Z4fillPi", "_Z5fill2Pi"], part) == expected


def test_any_symbol_can_be_shown():
    deep = "_Z1f" + "P" * 60_000 + "i"
    doubling = "_Z1f1AIiE" + "".join(f"S_IS{each}_S{each}_E" for each in "0123456789ABCDEFGHIJ")
    assert [shown(each) for each in ("_Znot", "a\x1b[2J", deep, doubling)] == ["_Znot", "a\\x1b[2J", deep, doubling]


def small_files():
    packed = fat_binary(*(entry(CUBIN, compression=each) for each in ("zstd", "lz4", None)), entry(b"x", kind=1))
    host = bytearray(elf.write_elf(elf.Header(0, 0, 0), [elf.Section(".nv_fatbin", elf.PROGBITS, packed, align=8)]))
    host[16:20] = b"\x01\0\x3e\0"  # an object for x86-64
    return [packed, bytes(host), archive(b"odd", bytes(host))]


def headers_in(data):
    """Of ELF files, fat binaries, entries and wrappers; and the rows of the tables of segments and sections."""
    starts = [found.start() for found in re.finditer(rb"\x7fELF|\x50\xed\x55\xba|\x02\0\x01\x01|\xb1CbF", data)]
    return [*starts, *starts, *range(0, 640, 64), *range(len(data) - 64, max(len(data) - 2400, 0), -64)]


def fuzz(seeds, files):
    """How many damaged files are read and edited. The others must be refused with one of our errors."""
    edits, edited = [CUBIN + b"x", random.Random(0).randbytes(9000)], 0
    files = [(each, headers_in(each)) for each in files]
    for generator in map(random.Random, seeds):
        data, headers = generator.choice(files)
        data = bytearray(data)
        for _ in range(generator.randint(1, 4)):
            value = generator.choice([b"\0", b"\xff", b"\xff" * 4, bytes(8), generator.randbytes(1)])
            at = min(generator.choice(headers) + generator.randrange(64), len(data) - len(value))
            data[at : at + len(value)] = value
        with contextlib.suppress(ws.Error):
            binary = Binary(data[: generator.choice([None] * 9 + [generator.randrange(len(data))])])
            binary.replaced(dict.fromkeys(binary.select("a", "sm_90"), generator.choice(edits)))
            edited += 1
    return edited


@pytest.mark.parametrize("linked", [False, True])
def test_damaged_files_are_refused_within_caps_on_time_and_memory(linked, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    if linked:
        (tmp_path / "library").write_bytes(built("library", "lz4"))
    environment = ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "0", "250", *tmp_path.iterdir()]
    done = subprocess.run(command, env=environment, preexec_fn=cap, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert 25 < int(done.stdout) < 225


if __name__ == "__main__":
    first, last, *paths = sys.argv[1:]
    print(fuzz(range(int(first), int(last)), [Path(each).read_bytes() for each in paths] or small_files()))
