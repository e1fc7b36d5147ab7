"""MUFU must give an H100's answers, bit for bit."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.special import digests, input_sets, model
from warpsmith.isa.meaning.special import FUNCTIONS

RECORDED = json.loads(Path(__file__).with_name("special_h100.json").read_text())["sha256"]

INF, NAN, SUBNORMAL = np.inf, np.uint32(0x7FFFFFFF).view(np.float32), 2.0**-130
LIMITS = [0.0, -0.0, SUBNORMAL, -SUBNORMAL, INF, -INF, -np.nan]
AT_LIMITS = {
    "EX2": [1, 1, 1, 1, INF, 0.0, NAN],
    "LG2": [-INF, -INF, -INF, -INF, INF, NAN, NAN],
    "RCP": [INF, -INF, INF, -INF, 0.0, -0.0, NAN],
    "RSQ": [INF, -INF, INF, -INF, 0.0, NAN, NAN],
    "SQRT": [0.0, -0.0, 0.0, -0.0, INF, NAN, NAN],
    "SIN": [0.0, -0.0, 0.0, -0.0, NAN, NAN, NAN],
    "COS": [1, 1, 1, 1, NAN, NAN, NAN],
    "TANH": [0.0, -0.0, SUBNORMAL, -SUBNORMAL, 1, -1, NAN],
}


def bits(values):
    return np.array([np.float32(value) for value in values]).view(np.uint32).tolist()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_replays_the_card(function):
    assert digests(model, function) == RECORDED[function]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_zeros_subnormals_infinities_and_nans(function):
    assert bits(model(function, np.array(LIMITS, np.float32))) == bits(AT_LIMITS[function])


@pytest.mark.parametrize(
    ("function", "exact", "relative", "absolute"),
    [
        ("EX2", np.exp2, 2**-22, 0),
        ("LG2", np.log2, 2**-23, 2**-22),
        ("RCP", np.reciprocal, 2**-23, 0),
        ("RSQ", lambda x: x**-0.5, 2**-22, 0),
        ("SQRT", np.sqrt, 2**-23, 0),
        ("SIN", lambda x: np.sin(2 * np.pi * x), 0, 2**-21),
        ("COS", lambda x: np.cos(2 * np.pi * x), 0, 2**-21),
        ("TANH", np.tanh, 2**-16, 0),
    ],
)
def test_is_near_the_true_function(function, exact, relative, absolute):
    x = np.geomspace(2**-12, 100, 100_000, dtype=np.float32)
    np.testing.assert_allclose(model(function, x), exact(x.astype(np.float64)), relative, absolute)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("part", [np.s_[:1, :1], np.s_[:, :1], np.s_[:, :]])
def test_keeps_the_shape_and_leaves_the_argument_alone(function, part):
    lanes = input_sets()["moderate"][:128].reshape(4, 32)
    lanes.flags.writeable = False
    np.testing.assert_array_equal(model(function, lanes[part]), model(function, lanes)[part], strict=True)
