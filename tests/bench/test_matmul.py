from support.products import BFLOAT16
from warpsmith.bench.matmul import Gemm, build_for, random_gemms
from warpsmith.isa.chips import SM90
from warpsmith.kernels.catalog.dry_run import DryRun
from warpsmith.kernels.gemm import enqueue_gemm


def test_more_random_gemms_start_with_the_fewer():
    few, many = random_gemms(), random_gemms(210)
    assert many[: len(few)] == few
    assert len(set(many)) == 210


def test_building_ahead_leaves_the_call_nothing_to_build():
    run = DryRun(SM90)
    enqueue_gemm(run, run.empty((88, 72), BFLOAT16).T, run.empty((88, 104), BFLOAT16))
    build_for(SM90, Gemm(72, 104, 88, "TN"))
    assert not run.first().kernel.awaits_building(SM90)
