"""Times the likeliest configs of each GEMM in a public model's training step, with its epilogue and its real data.

    python tools/sweep_step.py 1 2

The numbers choose among the cases of `warpsmith bench fine-tuning`. It prints a row for kernels/gemm/hopper/winners.txt
wherever a config beats the present choice, and on standard error every time.
"""

import argparse
import dataclasses
import gc
import sys
import time
from unittest import mock

from warpsmith.bench import fine_tuning
from warpsmith.kernels.gemm import enqueue_gemm
from warpsmith.kernels.gemm.hopper import choice, kernel
from warpsmith.layers import quantized, workspace
from warpsmith.models.coppelius.network import groups_of
from warpsmith.runtime import Plan, building_together, open_device

CASES = (*fine_tuning.CASES, *fine_tuning.WITH_NO_PEER)
LEAST_GAIN = 0.02


def gemms_of(device, case):
    """Each distinct GEMM with its arguments. Scratch is made to last, so that it holds a step's values afterwards."""
    found, groups = {}, groups_of(case.shape)
    shape = dataclasses.replace(case.shape, layers=len(groups[0]) * min(len(groups), 2))

    def noted(queue, *args, **options):
        with mock.patch.object(kernel, "preferences", wraps=kernel.preferences) as seen:
            enqueue_gemm(queue, *args, **options)
        work = seen.call_args_list[0].args[0]
        found.setdefault(choice.key_of(work), (work, args, options))

    with (
        mock.patch.object(workspace, "enqueue_gemm", noted),
        mock.patch.object(quantized, "enqueue_gemm", noted),
        mock.patch.object(Plan, "scratch", lambda plan, name, *form: device.allocate(*form)),
        mock.patch.object(fine_tuning.TuningCase, "shape", shape),
    ):
        fine_tuning.started(device, case)
    return found


def preferring(config):
    """Others follow it, in case it runs out of registers."""
    return mock.patch.object(kernel, "preferences", lambda work, *_: [config, *choice.preferences(work, config.splits)])


def fits(config, work):
    with preferring(config):
        return kernel.config_for(work) == config


def recorded(device, config, args, options, calls):
    plan = Plan(device)
    with preferring(config):
        for _ in range(calls):
            enqueue_gemm(plan, *args, **options)
    return plan


def microseconds(device, plans, replays, calls):
    """There and back, so that the clock's drift favours none."""
    times = dict.fromkeys(plans, 0.0)
    for config in [*plans, *reversed(plans)]:
        plans[config].replay()
        device.synchronize()
        start = time.perf_counter()
        plans[config].replay(replays)
        device.synchronize()
        times[config] += 1e6 * (time.perf_counter() - start) / (2 * replays * calls)
    return times


def sweep(device, case, count, milliseconds):
    gemms, plans = gemms_of(device, case), {}
    with building_together():
        for key, (work, args, options) in gemms.items():
            ranking = choice.ranking(work)
            calls = max(1, min(8, int(100 / ranking[0][1])))
            configs = dict.fromkeys([kernel.config_for(work), *[config for config, _ in ranking[:count]]])
            fitting = [config for config in configs if fits(config, work)]
            plans[key] = {config: recorded(device, config, args, options, calls) for config in fitting}, calls
    for key, (own, calls) in plans.items():
        modelled = dict(choice.ranking(gemms[key][0]))
        present = next(iter(own))
        times = microseconds(device, own, max(1, int(1000 * milliseconds / modelled[present] / calls)), calls)
        for config in sorted(times, key=times.get):
            mark = "*" if config == present else " "
            print(f"{times[config]:9.2f} {modelled[config]:9.2f} {mark} {key}: {config}", file=sys.stderr)
        if times[best := min(times, key=times.get)] < (1 - LEAST_GAIN) * times[present]:
            print(f"{key}: {best}", flush=True)
        own.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=int, nargs="+", choices=range(len(CASES)))
    parser.add_argument("--count", type=int, default=6, help="how many configs to time")
    parser.add_argument(
        "--milliseconds", type=float, default=70, help="of each config's two turns; short ones miss the power limit"
    )
    parser.add_argument("--dtype", choices=["bfloat16", "float8"], default="bfloat16")
    args = parser.parse_args()
    for at in args.cases:
        sweep(open_device("cuda"), CASES[at]._replace(dtype=args.dtype), args.count, args.milliseconds)
        gc.collect()


if __name__ == "__main__":
    main()
