"""Draws each slot's next token, with no sorting.

The vocabulary is cut into segments. One kernel finds each segment's greatest score and its mass. In the other a block
draws a segment, and then a token in it. It finds top-k's bound by bisection, and meets top-p by drawing again, from the
scores above, while a token lies outside. Both read only the segments that reach high enough.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks import random_bits, reduce_block, reduce_lanes, tree
from warpsmith.blocks.reduce import offered_by_warps
from warpsmith.blocks.softmax import LOWEST, Softmax
from warpsmith.builder import F32, U8, U32, U64, Bool, Builder, Kernel, Matrix, Ptr, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import MAX_THREADS, WARP_SIZE
from warpsmith.kernels.generation.slots import field
from warpsmith.rounding import ceil_div, round_up

SEEN, ENDING, BANNED = 1, 2, 4
"""A token's flags: it is in the text; it would end the text; it is never drawn."""
RING = 64
"""How many of a slot's latest tokens and log-probabilities the device keeps."""
_RUN = 4  # tokens that a lane loads at once
_WARP_RUN = _RUN * WARP_SIZE
_SURVEYING_THREADS = 128
_SURVEYING_LANES = 8  # for a segment. With a warp, the shuffles would outnumber the arithmetic.
_LEAST_TEMPERATURE = 1e-30
_MOST_DRAWS = 256  # each leaves less than half of the mass, on average


def reference(logits: NDArray[Any], temperature: float, top_k: int, top_p: float, min_p: float) -> NDArray[Any]:
    """The probability of each token. Those that tie with the last that is kept stay in."""
    weights = np.exp((logits - logits.max()) / temperature) * (logits >= np.sort(logits)[-top_k])
    above = np.array([weights[weights > each].sum() for each in weights])
    weights *= (above < top_p * weights.sum()) & (weights >= min_p)
    return np.asarray(weights / weights.sum())


class Segments(NamedTuple):
    """How a vocabulary is cut, so that a block has a thread for each segment, and for each token of one."""

    vocabulary: int

    @property
    def size(self) -> int:
        """The tokens in each."""
        return round_up(ceil_div(self.vocabulary, MAX_THREADS), _WARP_RUN)

    @property
    def number(self) -> int:
        """The last is filled up with tokens that have no probability."""
        return ceil_div(self.vocabulary, self.size)

    @property
    def blocks(self) -> int:
        """Those that survey one slot."""
        return ceil_div(self.number * _SURVEYING_LANES, _SURVEYING_THREADS)

    def runs(self, k: Builder, segment: U32, lanes: int = WARP_SIZE) -> list[U32]:
        """The first token of each of a lane's runs, where so many lanes share the segment."""
        first = segment * self.size + k.lane_id % lanes * _RUN
        return [first + at for at in range(0, self.size, lanes * _RUN)]


class _Scores:
    """One slot's logits after the repetition penalty and any ban. Storing them costs more than making them twice."""

    def __init__(
        self, k: Builder, segments: Segments, logits: Matrix[F32], flags: Matrix[U8], states: Ptr[U32], slot: U32
    ) -> None:
        self._k, self.segments, self._logits, self._flags, self._slot = k, segments, logits, flags, slot
        self._penalty, drawn, least = (k.load(field(states, slot, name)) for name in ("penalty", "drawn", "least"))
        self._inverse = 1 / k.maximum(self._penalty, 1e-9)
        self._bans = k.select(drawn < least, k.const(U32, BANNED | ENDING), BANNED)

    def flags(self, run: U32) -> U32:
        """A byte for each of its tokens."""
        return self._k.load(self._flags.at(self._slot, run).cast(U32))

    def logits(self, first: U32, count: int = _RUN) -> list[F32]:
        """Those past the vocabulary have no probability."""
        k, vocabulary = self._k, self.segments.vocabulary
        if vocabulary % self.segments.size == 0:
            return k.load_vec(self._logits.at(self._slot, first), count)
        loaded = k.load_vec(self._logits.at(self._slot, k.minimum(first, self._logits.cols - count)), count)
        return [k.select(first + at < vocabulary, each, -math.inf) for at, each in enumerate(loaded)]

    def adjusted(self, logits: list[F32], flags: U32) -> list[F32]:
        """The scores of neighbouring tokens."""
        k, scores = self._k, []
        for at, logit in enumerate(logits):
            penalised = logit * k.select(logit < 0, self._penalty, self._inverse)
            score = k.select(flags & SEEN << 8 * at != 0, penalised, logit)
            scores.append(k.select(flags & self._bans << 8 * at != 0, -math.inf, score))
        return scores

    def of_run(self, run: U32) -> list[F32]:
        return self.adjusted(self.logits(run), self.flags(run))

    def of_token(self, token: U32) -> F32:
        return self.adjusted(self.logits(token, 1), self._k.load(self._flags.at(self._slot, token)).to(U32))[0]


def _sharpness(k: Builder, temperature: F32) -> F32:
    return maths.reciprocal_approx(k.maximum(temperature, _LEAST_TEMPERATURE)) * math.log2(math.e)


def _mass(score: F32, peak: F32, sharpness: F32) -> F32:
    return maths.exp2_approx((score - peak) * sharpness)


@made_once
def make_survey_logits(segments: Segments) -> Kernel:
    """The grid is (blocks, slots).

    `surveys` gets for each segment the peak and the total of its logits' softmax, and those of its tempered scores'.
    """

    @kernel(threads=_SURVEYING_THREADS, dependent=True)
    def survey_logits(k: Builder, surveys: Ptr[F32], logits: Matrix[F32], flags: Matrix[U8], states: Ptr[U32]) -> None:
        k.let_next_start()
        slot, (segment, lane) = k.block_id.y, divmod(k.block_id.x * k.threads[0] + k.thread_id.x, _SURVEYING_LANES)
        runs = segments.runs(k, k.minimum(segment, segments.number - 1), _SURVEYING_LANES)
        scores = _Scores(k, segments, logits, flags, states, slot)
        words, tempered = [*map(scores.flags, runs)], _sharpness(k, k.load(field(states, slot, "temperature")))
        k.wait_for_previous()
        plain, survey = [*map(scores.logits, runs)], []
        for by_run, sharpness in (
            (plain, k.const(F32, math.log2(math.e))),
            (map(scores.adjusted, plain, words), tempered),
        ):
            values = [value for run in by_run for value in run]
            peak = reduce_lanes(k, k.maximum, k.maximum(tree(k.maximum, values), LOWEST), _SURVEYING_LANES)
            masses = [_mass(value, peak, sharpness) for value in values]
            survey += [peak, reduce_lanes(k, operator.add, tree(operator.add, masses), _SURVEYING_LANES)]
        with k.if_((lane == 0) & (segment < segments.number)):
            k.store_vec(surveys + (slot * segments.number + segment) * 4, survey)

    return survey_logits


def _next_above(k: Builder, x: F32) -> F32:
    bits = (x + 0.0).bitcast(U32)  # which is never -0
    return k.select(x < 0, bits - 1, bits + 1).bitcast(F32)


class _Search:
    """A block's passes over one slot's scores. Each thread answers for a segment, whose greatest score is `peak`."""

    def __init__(self, k: Builder, scores: _Scores, peak: F32) -> None:
        self._k, self._scores, self._peak = k, scores, peak

    def total(self, share: F32) -> F32:
        """Over the block. It may be called in a loop."""
        total = reduce_block(self._k, operator.add, share)
        self._k.barrier()
        return self._k.uniform(total)

    def share(self, weigh: Callable[[F32], F32], least: F32) -> F32:
        """The weight of the scores from `least` up in this thread's segment."""
        k, share = self._k, self._k.var(F32, 0.0)
        waiting = k.var(k.uniform(k.ballot((self._peak >= least) & (self._peak > LOWEST))))
        with k.while_(lambda: waiting != 0):
            lane = waiting.bit_length() - 1
            waiting.set(waiting ^ 1 << lane)
            runs = self._scores.segments.runs(k, _segment_of(k, lane))
            scores = [score for run in runs for score in self._scores.of_run(run)]
            weights = [k.select(score >= least, weigh(score), 0.0) for score in scores]
            share.set(k.select(k.lane_id == lane, reduce_lanes(k, operator.add, tree(operator.add, weights)), share))
        return share.get()

    def top_k_bound(self, count: F32, highest: F32) -> F32:
        """It keeps the `count` greatest scores, and any that tie with the last."""
        k, one = self._k, self._k.const(F32, 1.0)
        low, high, reach = k.var(F32, LOWEST), k.var(_next_above(k, highest)), k.var(abs(highest) * 2.0**-10 + 4.0)

        def narrowed() -> Bool:
            trial = k.maximum(k.fma(low, 0.5, high * 0.5), high - reach)
            is_between, peaks = (low < trial) & (trial < high), self.total(k.select(self._peak >= trial, one, 0.0))
            is_enough, is_exact = k.var(peaks >= count), k.var(Bool, False)
            with k.if_(peaks < count):
                found = self.total(self.share(lambda _: one, trial))
                is_enough.set(found >= count)
                is_exact.set(found == count)
            low.set(k.select(is_between & is_enough, trial, low))
            high.set(k.select(is_enough, high, trial))
            reach.set(reach * 4)
            return is_exact | ~is_between

        k.repeat_until(narrowed)
        return low.get()


def _segment_of(k: Builder, lane: U32) -> U32:
    """Neighbours go to different warps, since a tokenizer's commonest tokens are together."""
    return lane * (k.threads[0] // WARP_SIZE) + k.warp_id


def _winner(k: Builder, mass: F32, wait: F32, index: U32) -> U32:
    """With exponentially distributed waits, each index wins in proportion to its mass. Ties go to the first."""
    offer = (mass * maths.reciprocal_approx(wait)).bitcast(U32).to(U64) << 32 | (~index).to(U64)
    return ~reduce_block(k, lambda a, b: k.select(a > b, a, b), offer).to(U32)


def _over_block(k: Builder, softmax: Softmax, peak: F32) -> tuple[Softmax, F32]:
    """Merges the one and takes the greatest of the other, with one barrier."""
    warps = k.threads[0] // WARP_SIZE
    offers = offered_by_warps(k, [*softmax.over_threads(k, WARP_SIZE), *[reduce_lanes(k, k.maximum, peak)] * 2])
    plain, total, peak, _ = k.load_vec(offers.at(k.minimum(k.lane_id, warps - 1), 0), 4)
    softmax = Softmax(plain, k.select(k.lane_id < warps, total, 0.0))
    return softmax.over_threads(k, WARP_SIZE), k.uniform(reduce_lanes(k, k.maximum, peak))


@made_once
def make_draw_token(segments: Segments) -> Kernel:
    """A block for each slot. `ring` is (slots, `RING`, 2): a token, and the bits of its log-probability."""
    size, number = segments.size, segments.number
    threads = max(round_up(number, WARP_SIZE), size)

    @kernel(threads=threads, dependent=True)
    def draw_token(
        k: Builder, ring: Ptr[U32], surveys: Ptr[F32], logits: Matrix[F32], flags: Matrix[U8], states: Ptr[U32]
    ) -> None:
        slot, segment, thread = k.block_id.x, _segment_of(k, k.lane_id), k.thread_id.x
        names = ("seed", "drawn", "position", "stride", "temperature", "top_k", "top_p", "min_p")
        seed, drawn, position, stride, temperature, top_k, top_p, min_p = (
            k.uniform(k.load(field(states, slot, name))) for name in names
        )
        is_greedy, sharpness = temperature == 0, _sharpness(k, temperature)
        scores = _Scores(k, segments, logits, flags, states, slot)

        def waits_for(attempt: U32 | int) -> list[F32]:
            bits = [random_bits(seed, drawn, each + attempt * 2 * threads) for each in (segment, thread + threads)]
            uniforms = [k.fma((each >> 41).to(U32).to(F32), 2.0**-23, 2.0**-24) for each in bits]
            return [k.select(is_greedy, 1.0, -maths.log(each)) for each in uniforms]

        waits = [*map(k.var, waits_for(0))]
        k.wait_for_previous()

        survey = k.load_vec(surveys + (slot * number + k.minimum(segment, number - 1)) * 4, 4)
        *plain, peak, total = (
            k.select(segment < number, value, absent) for value, absent in zip(survey, (LOWEST, 0.0) * 2, strict=True)
        )
        softmax, highest = _over_block(k, Softmax(*plain), peak)

        def mass_of(score: F32) -> F32:
            return _mass(score, highest, sharpness)

        search, least = _Search(k, scores, peak), k.var(k.select(is_greedy, highest, LOWEST))
        mass = k.var(k.select(is_greedy, k.select(peak == highest, k.const(F32, 1.0), 0.0), total * mass_of(peak)))
        nucleus = k.var(F32, math.inf)
        with k.if_(~is_greedy & (top_k > 0)):
            least.set(search.top_k_bound(top_k, highest))
            mass.set(search.share(mass_of, least.get()))
        with k.if_(~is_greedy & (top_p < 1)):
            nucleus.set(k.maximum(search.total(mass.get()) * top_p, 0.5))  # the highest alone weighs 1
        with k.if_(~is_greedy & (min_p > 0)):
            least.set(k.minimum(k.maximum(least, k.fma(maths.log(min_p), temperature, highest)), highest))
            mass.set(search.share(mass_of, least.get()))

        token = k.var(U32, 0)
        with k.loop(1, _MOST_DRAWS) as attempt:
            first = k.minimum(_winner(k, mass.get(), waits[0], segment), number - 1) * size
            score = scores.of_token(first + k.minimum(thread, size - 1))
            own = k.select((thread < size) & (score >= least), mass_of(score), 0.0)
            token.set(k.uniform(k.minimum(first + _winner(k, own, waits[1], thread), segments.vocabulary - 1)))
            k.break_if(nucleus == math.inf)
            least.set(_next_above(k, k.uniform(scores.of_token(token.get()))))
            mass.set(search.share(mass_of, least.get()))
            k.break_if(~(search.total(mass.get()) >= nucleus))
            for wait, fresh in zip(waits, waits_for(attempt), strict=True):
                wait.set(fresh)

        with k.if_(thread == 0):
            logit, flag = k.load(logits.at(slot, token)), k.load(flags.at(slot, token))
            entry = [token.get(), (-softmax.negative_log(logit)).bitcast(U32)]
            k.store_vec(ring + (slot * RING + drawn % RING) * 2, entry)
            k.store(flags.at(slot, token), (flag.to(U32) | SEEN).to(U8))
            for name, value in {"token": token, "position": position + stride, "drawn": drawn + stride}.items():
                k.store(field(states, slot, name), value)

    return draw_token
