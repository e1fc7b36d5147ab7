"""Tries whole runs of Coppelius on a GPU: against PyTorch, against each other, killed, and for a long time.

warpsmith tokenize novels.txt.xz --out full; warpsmith tokenize novels.txt.xz --vocabulary 512 --out tiny
python tools/training_trial full tiny --out results
python tools/training_trial full --parts float8 --out results

It prints a line for each finding, and leaves results.json and curves.svg. The exit status is 1 if any is a miss.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "src"))

from runs import Runs

import warpsmith as ws
from warpsmith.train import Watcher, sample, train
from warpsmith.train.data.corpus import Corpus, JoinedText
from warpsmith.train.distributed import ProcessGroup
from warpsmith.train.tasks.coppelius import CoppeliusTask

PARTS = ("start", "long", "peer", "portable", "again", "killed", "emulator", "ranks", "float8")
WITH_FIRST_RUN = {"peer", "portable", "again", "killed"}
WITH_TINY_TOKENS = {"long", "emulator", "ranks"}
PROMPT = "It was a dark evening, and"


class Trial:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch, self.findings, self.curves = arguments, scratch, {}, {}
        self.full = Runs(arguments.tokens, scratch, {"preset": arguments.preset, "steps": arguments.steps})
        self.tiny = Runs(arguments.tiny_tokens, scratch, {"preset": "tiny", "steps": 3})
        self._began = time.perf_counter()

    def find(self, name: str, passed: bool, **figures) -> None:
        self.findings[name] = {"passed": bool(passed), **figures}
        print(
            f"{time.perf_counter() - self._began:5.1f} s {'ok  ' if passed else 'MISS'} {name}: {figures}", flush=True
        )
        (self.arguments.out / "results.json").write_text(json.dumps({**self.findings, "curves": self.curves}))

    def close(self, name: str, ours: float, theirs: float, share: float) -> None:
        self.find(name, abs(ours / theirs - 1) <= share, ours=ours, theirs=theirs)

    def same(self, name: str, one: dict, other: dict, **figures) -> None:
        digests = [each["weights_sha256"] for each in (one, other)]
        self.find(name, digests[0] == digests[1], sha256=[digest[:16] for digest in digests], **figures)

    def attempt(self, part: str) -> None:
        if part in self.arguments.parts:
            try:
                getattr(self, part)()
            except Exception:
                traceback.print_exc()
                self.find(part, False)

    def start(self) -> None:
        cold, *warm = (self.full.first_step_seconds(f"start {attempt}") for attempt in range(3))
        self.find("first step, empty cache", cold <= 5, seconds=cold)
        self.find("first step, warm cache", max(warm) <= 1.5, seconds=warm)

    def first_run(self) -> None:
        """The run that the others are compared with, and the same steps with no loop around them."""
        self.run = self.full.whole("run")
        self.curves["Warpsmith"] = self.full.metrics("run")
        self.find("run", not self.run["skipped_steps"], **self.run)
        device, tokens = ws.open_device(), [self.arguments.tokens]
        self.task = task = CoppeliusTask(tokens, self.scratch / "run", self.full.options)
        task.load(group := ProcessGroup(device))
        task.build(group, Watcher())
        model = task.model
        self.initial, steps = model.weights(), -(-self.arguments.steps // 2)
        task.feed(range(1))
        model.advance(1)
        device.synchronize()
        began = time.perf_counter()
        model.advance(steps)
        device.synchronize()
        self.close("step_ms against the plan", self.run["step_ms"], 1000 * (time.perf_counter() - began) / steps, 0.03)
        corpus = Corpus(JoinedText(tokens, self.scratch, None, None).ready, task.shape.vocabulary, task.shape.sequence)
        self.training = corpus.read(0, corpus.training_count)
        self.held_out = corpus.held_out(task.settings["validation_rows"])

    def long(self) -> None:
        """It must have the GPU to itself, because the driver reports only all free memory."""
        device, samples = ws.open_device(), []

        class Memory(Watcher):
            def progress(self, now) -> None:
                if now.validation_loss is not None:  # so that all plans exist
                    pages = int(Path("/proc/self/statm").read_text().split()[1])
                    samples.append((now.step, pages * resource.getpagesize(), -device.free_bytes()))

        options = {"preset": "tiny", "steps": self.arguments.long_steps, "watcher": Memory()}
        summary = train("coppelius", self.arguments.tiny_tokens, self.scratch / "long", **options)
        steps, host, gpu = (last - first for first, last in zip(samples[len(samples) // 20], samples[-2], strict=True))
        figures = {"steps": steps, "host_bytes": host, "device_bytes": gpu, "step_ms": summary.step_ms}
        self.find("growth of memory", host < 2**20 and gpu <= 0, **figures)

    def peer(self) -> None:
        import peers

        task, ours = self.task, self.run["validation_loss"]
        self.curves["PyTorch"] = peers.train_twin(task.shape, task.recipe, self.initial, self.training, self.held_out)
        self.close("validation loss against PyTorch", ours, self.curves["PyTorch"][-1]["validation_loss"], 0.01)
        self.close("loss in transformers", ours, peers.transformers_loss(self.scratch / "run", self.held_out), 0.01)

    def portable(self) -> None:
        self.find("portable run", True, **self.full.whole("portable", "--portable"))
        self.curves["Warpsmith, portable kernels"] = self.full.metrics("portable")

    def again(self) -> None:
        self.same("a second run", self.run, self.full.whole("again"))
        text = b"".join(sample(self.scratch / "run", PROMPT, self.arguments.sampled, temperature=0.8, top_k=40))
        self.find("sample", bool(text), text=PROMPT + text.decode(errors="replace"))

    def killed(self) -> None:
        run = self.full.killed("killed")
        self.same("killed and resumed", self.run, run, resumed_from=run["resumed_from"])

    def emulator(self) -> None:
        card = self.tiny.whole("card")
        self.same("emulator and card", card, self.tiny.whole("emulator", device="emulator", arch=card["arch"]))

    def ranks(self) -> None:
        """With one GPU, one rank goes through NCCL and two through gloo. Each should match accumulation."""
        steps = self.arguments.rank_steps
        with ThreadPoolExecutor() as pool:
            launched = {n: pool.submit(self.tiny.under_torchrun, f"{n} ranks", n, steps=steps) for n in (1, 2)}
            alone = {n: pool.submit(self.tiny.whole, f"{n} batches", accumulate=n, steps=steps) for n in (1, 2)}
        for n in (1, 2):
            self.close(
                f"{n} ranks against one process",
                *(each[n].result()["validation_loss"] for each in (launched, alone)),
                0.01,
            )

    def float8(self) -> None:
        """Its mean validation loss over the seeds, against bfloat16's."""
        steps, seeds = self.arguments.steps, range(self.arguments.seeds)

        def run(dtype: str, seed: int) -> dict:
            return self.full.whole(f"{dtype} {seed}", dtype=dtype, seed=seed, validate_every=steps)

        with ThreadPoolExecutor(2 * len(seeds)) as pool:
            narrow, wide = map(list, [pool.map(run, [dtype] * len(seeds), seeds) for dtype in ("float8", "bfloat16")])
        ours, theirs = ([each["validation_loss"] for each in runs] for runs in (narrow, wide))
        excess, repeated = (
            statistics.fmean(ours) / statistics.fmean(theirs) - 1,
            [each["repeated_steps"] for each in narrow],
        )
        figures = {"excess": excess, "float8": ours, "bfloat16": theirs, "repeated_steps": repeated}
        self.find("validation loss in FP8 against bfloat16", abs(excess) <= 0.005, **figures)

    def compare_curves(self) -> None:
        import curves

        if len(self.curves) == 3:
            last = {name: records[-1]["validation_loss"] for name, records in self.curves.items()}
            self.close("portable kernels against PyTorch", last["Warpsmith, portable kernels"], last["PyTorch"], 0.01)
        curves.draw(self.arguments.out / "curves.svg", dict(sorted(self.curves.items())))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokens", type=Path, help="a folder from `warpsmith tokenize`, of up to 16 million tokens")
    parser.add_argument("tiny_tokens", type=Path, nargs="?", help="the same with a vocabulary of 512")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--preset", default="full")
    for name, default in {"steps": 1000, "long-steps": 100_000, "rank-steps": 20, "sampled": 120, "seeds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if not arguments.tiny_tokens and (wanting := WITH_TINY_TOKENS & {*arguments.parts}):
        parser.error(f"tiny_tokens is needed for {', '.join(sorted(wanting))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments, Path(scratch))
        trial.attempt("start")
        if not arguments.parts or WITH_FIRST_RUN & {*arguments.parts}:
            trial.first_run()
        trial.attempt("long")
        with ThreadPoolExecutor(len(PARTS)) as pool:  # nothing from here on is timed
            pool.map(trial.attempt, PARTS[2:])
        if trial.curves:
            trial.compare_curves()
    return not all(finding["passed"] for finding in trial.findings.values())


if __name__ == "__main__":
    sys.exit(main())
