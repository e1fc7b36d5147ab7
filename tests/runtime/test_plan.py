import random

import numpy as np
import pytest

from support.text_kernels import U32, add, reverse_through_shared
from warpsmith.errors import InputError, LaunchError
from warpsmith.runtime import Plan, Traffic, launch, open_device

N = 64


def record_add(plan, out, x, y):
    plan.launch(add, out, x, y, out.size, grid=-(-out.size // 32))


@pytest.fixture
def plan():
    return Plan(open_device("emulator"))


def test_state_lasts_across_replays_with_no_traffic(device):
    plan = Plan(device)
    total, ones = plan.buffer("total", N, U32), device.upload(np.ones(N, U32))
    twos = plan.scratch("twos", N, U32)
    record_add(plan, twos, ones, ones)
    record_add(plan, total, total, twos)
    plan.replay(3)
    plan.replay()
    assert plan.traffic == Traffic()
    assert (plan.buffers["total"].read() == 8).all()
    plan.replay()
    assert plan.traffic == Traffic(downloads=1, synchronizations=1)


def test_background_launches_follow_one_another_and_hold_up_only_their_readers(device):
    plan, ones = Plan(device), device.upload(np.ones(N, U32))
    first, second, third = (plan.buffer(name, N, U32) for name in "abc")
    for out in (first, second):
        plan.launch(add, out, ones, ones, N, grid=2, background=True)
    record_add(plan, third, first, ones)
    plan.replay()
    assert plan.dependencies == [[], [0], [0]]
    assert (second.read() == 2).all() and (third.read() == 3).all()


def test_launches_after_a_join_follow_all_before_it_and_not_one_another(device):
    plan, ones = Plan(device), device.upload(np.ones(N, U32))
    for name in "abcd":
        record_add(plan, plan.buffer(name, N, U32), ones, ones)
        if name == "b":
            plan.join()
    plan.replay()
    assert plan.dependencies == [[], [], [0, 1], [0, 1]]
    assert all((each.read() == 2).all() for each in plan.buffers.values())


def test_plans_share_buffers_and_can_grow(device):
    state = device.upload(np.ones(N, U32))
    first, second = Plan(device), Plan(device)
    second.replay()
    for plan in (first, second):
        record_add(plan, state, state, state)
        plan.replay()
    assert (state.read() == 4).all()


def test_a_plan_may_use_much_shared_memory(device):
    plan = Plan(device)
    out = plan.buffer("out", 32, U32)
    plan.launch(reverse_through_shared(60_000), out, 89_000, grid=1, shared=30_000)
    plan.replay()
    assert out.read().tolist() == list(reversed(range(32)))


def test_only_real_conflicts_order_launches(plan):
    a, b, c, d = (plan.buffer(name, N, U32) for name in "abcd")
    record_add(plan, b, a, a)
    record_add(plan, c[:32], a, a)  # shares only a read with the first
    record_add(plan, c[32:], a, a)
    record_add(plan, d, b, c)
    record_add(plan, a[:1], d, d)  # overwrites what the first three read, but follows them through d
    record_add(plan, b[1:2], c, c)
    assert plan.dependencies == [[], [], [], [0, 1, 2], [3], [3]]


def test_scratch_is_reused_and_its_next_user_waits(plan):
    x = plan.buffer("x", N, U32)
    plan.scratch("unused", 1 << 20, U32)
    for name in "ab":
        between = plan.scratch(name, N, U32)
        record_add(plan, between, x, x)
        record_add(plan, plan.buffer(name, N, U32), between, between)
    assert plan.scratch_bytes == 4 * N
    assert plan.dependencies == [[], [0], [1], [2]]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_plan_equals_its_launches_in_order(device, seed):
    rng, plan = random.Random(seed), Plan(device)
    start = np.random.default_rng(seed).integers(0, 2**32, (4, 4 * N), U32)
    state, expected, steps = device.upload(start), start.copy(), []
    arrays = [(state[row], expected[row]) for row in range(4)]
    for step in range(30):
        (x, model_x), (y, model_y) = rng.choices(arrays[:4] + arrays[4:][-3:], k=2)
        n = rng.randint(1, min(x.size, y.size))
        fresh = plan.scratch(f"s{step}", n, U32), np.empty(n, U32)
        out, model_out = fresh if rng.random() < 0.6 else rng.choice(arrays[:4])
        record_add(plan, out[:n], x, y)
        steps.append((model_x[:n], model_y[:n], model_out[:n]))
        arrays += [fresh] * (out is fresh[0])
    plan.replay(2)
    for operands in steps * 2:
        np.add(*operands)
    assert np.array_equal(state.read(), expected)
    assert plan.scratch_bytes < sum(-(-scratch.nbytes // 256) * 256 for scratch, _ in arrays[4:]) / 2


def test_scratch_must_be_written_before_it_is_read(plan):
    x, halves = plan.buffer("x", N, U32), plan.scratch("halves", N, U32)
    plan.launch(add, halves, x, x, 0, grid=0)
    for half in (halves[32:], halves[:32]):
        with pytest.raises(LaunchError, match="add: y reads the scratch 'halves' before"):
            record_add(plan, halves, x, halves)
        record_add(plan, half, x, x)
    record_add(plan, x, x, halves)
    assert plan.dependencies == [[], [], [0, 1]]


def test_scratch_stays_inside_its_plan(plan):
    x, inner = plan.buffer("x", N, U32), plan.scratch("inner", N, U32)
    with pytest.raises(LaunchError, match="'inner' of another plan"):
        record_add(Plan(plan.device), inner, x, x)
    with pytest.raises(LaunchError, match="'inner' exists only inside"):
        inner[:4].read()
    with pytest.raises(LaunchError, match="'inner' exists only inside"):
        launch(add, (inner, x, x, N), grid=2)


def test_a_plan_checks_what_it_records(plan):
    x = plan.buffer("x", N, U32)
    with pytest.raises(InputError, match="already has"):
        plan.buffer("x", N, U32)
    with pytest.raises(LaunchError, match="y must be a buffer"):
        record_add(plan, x, x, np.zeros(N, U32))
    with pytest.raises(LaunchError, match="y must hold uint32"):
        record_add(plan, x, x, plan.buffer("floats", N, np.float32))
    with pytest.raises(LaunchError, match=r"out is on emulator \(sm_90\)"):
        record_add(Plan(open_device("emulator", "sm_86")), x, x, x)
