"""Runs the probes on this machine's GPU and rewrites the record.

    PYTHONPATH=src:tests python -m hardware.record [--out FOLDER] [--missing]

Where the emulator disagrees, the card's full answers go to `differences.npz`.
"""

import argparse
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np

from hardware import answers, probes
from warpsmith.errors import Error
from warpsmith.runtime import open_device

_WORKERS = min(8, os.cpu_count() or 1)
_SILENCE_S = 15
_KEPT_COLUMNS = 24

CASES = {name: makers for cases in probes.groups().values() for name, makers in cases().items()}
# The entries with the most variants go last, so that a run that is cut short has still seen most entries.
ALL_JOBS = [
    (name, form)
    for cases in sorted((cases() for cases in probes.groups().values()), key=len)
    for name, makers in cases.items()
    for form in range(len(makers))
]


def _work(pipe, jobs, next_job):
    """Takes jobs until one fails, because a fault ends the process's use of the GPU."""
    device = open_device("cuda")
    while True:
        with next_job.get_lock():
            number, next_job.value = next_job.value, next_job.value + 1
        if number >= len(jobs):
            return
        name, form = jobs[number]
        probe = CASES[name][form]()
        expected = probe.emulate()
        try:
            got = probe.run_on(device)
        except Error as error:
            pipe.send((jobs[number], device.name, "fault", str(error)))
            return
        evidence = None if (got == expected).all() else got[:_KEPT_COLUMNS]
        pipe.send((jobs[number], device.name, answers.digest(got), evidence))


def _results(jobs, seconds):
    fork, deadline = multiprocessing.get_context("fork"), time.monotonic() + seconds
    next_job, workers = fork.Value("i", 0), {}
    while time.monotonic() < deadline:
        while len(workers) < _WORKERS and next_job.value < len(jobs):
            ours, theirs = fork.Pipe(duplex=False)
            workers[ours] = fork.Process(target=_work, args=(theirs, jobs, next_job), daemon=True)
            workers[ours].start()
            theirs.close()
        ready = wait(list(workers), _SILENCE_S) if workers else []
        if not ready:
            return
        for pipe in ready:
            try:
                yield pipe.recv()
            except EOFError:
                worker = workers.pop(pipe)
                worker.join()
                if worker.exitcode:
                    return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=answers.RECORD.parent)
    parser.add_argument("--seconds", type=float, default=600, help="keep what is known by then, and stop")
    parser.add_argument("--missing", action="store_true", help="run only the cases that the record lacks")
    options = parser.parse_args()
    kept = answers.read() if options.missing else {}
    jobs = [job for job in ALL_JOBS if job[0] not in kept]
    digests = {name: kept.get(name, ["missing"] * len(each)) for name, each in CASES.items()}
    differences, card = {}, None
    for (name, form), device, digest, evidence in _results(jobs, options.seconds):
        digests[name][form], card = digest, device
        if digest == "fault":
            print(f"{name}, form {form}: {evidence.splitlines()[0]}", flush=True)
        elif evidence is not None:
            differences[f"{name}:{form}"] = evidence
    if card is None:
        sys.exit("no probe ran")
    answers.write(options.out / answers.RECORD.name, card, digests)
    if differences:
        np.savez_compressed(options.out / "differences.npz", **differences)
    faults, missing = (sum(each.count(word) for each in digests.values()) for word in ("fault", "missing"))
    print(f"{len(jobs)} probes on {card}: {len(differences)} differ, {faults} faulted, {missing} did not finish")
    sys.exit(bool(differences or faults or missing))


if __name__ == "__main__":
    main()
