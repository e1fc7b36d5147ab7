"""Scrambles ptxas's control words, reschedules them, and compares output and time on an sm_90 GPU.

python tools/reschedule_trial prepare FOLDER needs nvcc and no GPU. --also adds the Triton kernels of tools/corpus.
python tools/reschedule_trial run FOLDER needs the GPU. With --version tightened it tries the checker instead, on
code that has only the stalls and waits that the checker insists on.
"""

import argparse
import itertools
import shutil
import statistics
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "src"))
sys.path.insert(1, str(Path(__file__).parents[2] / "tests"))

from launches import Bench, shapes

import warpsmith as ws
from support.scramble import scrambled
from support.tighten import tightened
from support.vendor import nvcc

PARTS = 5
VERSIONS = {"rescheduled": lambda cubin: ws.reschedule(scrambled(cubin)), "tightened": tightened}


def prepare(folder: Path, also: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("kernels.cu").read_text()
    for part in range(PARTS):
        if not (path := folder / f"part{part}.cubin").exists():
            path.write_bytes(nvcc(source, "sm_90a", "-std=c++17", f"-DPART={part}"))
    for path in also:
        shutil.copy(path, folder)
    for path, (version, make) in itertools.product(folder.glob("*.cubin"), VERSIONS.items()):
        path.with_suffix(f".{version}").write_bytes(make(path.read_bytes()))


def run(folder: Path, version: str) -> bool:
    bench, ratios, differing = Bench(), {}, set()
    for path in sorted(folder.glob("*.cubin")):
        theirs, ours = (bench.load(each.read_bytes()) for each in (path, path.with_suffix(f".{version}")))
        for kernel, (load, shape) in itertools.product(theirs, shapes(path.name).items()):
            name, both = f"{path.stem}: {kernel}", [theirs[kernel], ours[kernel]]
            try:
                expected, got = (bench.output_of(each, shape) for each in both)
                before, after = bench.milliseconds(both, shape)
            except ws.Error as error:
                sys.exit(f"{name}: {error}")
            if name not in differing and (not expected.any() or (expected != got).any()):
                print(f"{name} gives {'different' if expected.any() else 'no'} output")
                differing.add(name)
            ratios.setdefault(load, {})[name] = after / before
    for load, by_name in ratios.items():
        ranked = sorted(by_name, key=by_name.get)
        print(f"{load}: {statistics.geometric_mean(by_name.values()):.4f}x ptxas's time over {len(by_name)} kernels")
        for name in (*ranked[:3], *ranked[-5:]):
            print(f"  {by_name[name]:.3f}x {name}")
    print(f"{len(differing)} {version} kernels differ on {bench.input.device}")
    return not differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("prepare", "run"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--also", type=Path, nargs="*", default=[], metavar="triton.NAME.cubin")
    parser.add_argument("--version", choices=VERSIONS, default="rescheduled")
    options = parser.parse_args()
    if options.step == "prepare":
        prepare(options.folder, options.also)
    else:
        sys.exit(not run(options.folder, options.version))


if __name__ == "__main__":
    main()
