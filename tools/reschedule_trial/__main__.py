"""Scrambles ptxas's control words, reschedules them, and compares output and time on an sm_90 GPU.

python tools/reschedule_trial prepare FOLDER needs nvcc and no GPU. --also adds the Triton kernels of tools/corpus.
python tools/reschedule_trial run FOLDER needs the GPU.
"""

import argparse
import statistics
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "src"))
sys.path.insert(1, str(Path(__file__).parents[2] / "tests"))

from launches import Bench, shapes

import warpsmith as ws
from support.scramble import scrambled
from support.vendor import nvcc

PARTS = 4
ORIGINAL, RESCHEDULED = ".ptxas.cubin", ".rescheduled.cubin"


def _rescheduled(path: Path) -> Path:
    return path.with_name(path.name.replace(ORIGINAL, RESCHEDULED))


def prepare(folder: Path, also: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("kernels.cu").read_text()
    for part in range(PARTS):
        if not (path := folder / f"part{part}{ORIGINAL}").exists():
            path.write_bytes(nvcc(source, "sm_90a", "-std=c++17", f"-DPART={part}"))
    for path in also:
        (folder / f"{path.stem}{ORIGINAL}").write_bytes(path.read_bytes())
    for path in folder.glob(f"*{ORIGINAL}"):
        _rescheduled(path).write_bytes(ws.reschedule(scrambled(path.read_bytes())))


def run(folder: Path) -> bool:
    bench, ratios, differing = Bench(), {}, set()
    for path in sorted(folder.glob(f"*{ORIGINAL}")):
        theirs, ours = (bench.load(each.read_bytes()) for each in (path, _rescheduled(path)))
        for kernel in theirs:
            name = f"{path.name.removesuffix(ORIGINAL)}: {kernel}"
            for load, shape in shapes(path.name).items():
                versions = [theirs[kernel], ours[kernel]]
                expected, got = (bench.output_of(each, shape) for each in versions)
                if not expected.any() or (expected != got).any():
                    differing.add(name)
                before, after = bench.milliseconds(versions, shape)
                ratios.setdefault(load, {})[name] = after / before
    for load, by_name in ratios.items():
        ranked = sorted(by_name, key=by_name.get)
        print(f"{load}: {statistics.geometric_mean(by_name.values()):.4f}x ptxas's time over {len(by_name)} kernels")
        for name in (*ranked[:3], *ranked[-3:]):
            print(f"  {by_name[name]:.3f}x {name}")
    print(f"{len(differing)} kernels give different output, or none", *sorted(differing), sep="\n  ")
    return not differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("prepare", "run"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--also", type=Path, nargs="*", default=[], metavar="triton.NAME.cubin")
    options = parser.parse_args()
    if options.step == "prepare":
        prepare(options.folder, options.also)
    else:
        sys.exit(not run(options.folder))


if __name__ == "__main__":
    main()
