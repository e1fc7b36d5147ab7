"""Destroys the control words that rescheduling must be able to work out again."""

import random

from warpsmith.cubin.reader import Cubin
from warpsmith.isa.codec import code_of, decode, words_of
from warpsmith.isa.control import CONTROL_MASK, SCOREBOARDS, Ctl
from warpsmith.isa.op import Effect


def scrambled_code(code, chip, seed=0):
    """Every stall, yield flag, scoreboard and wait is random, but for the scoreboards that a DEPBAR names."""
    rng, words = random.Random(seed), words_of(code)
    instructions = [decode(word, chip) for word in words]
    waits = [each for each in instructions if each and each.variant.op.effect is Effect.WAIT]
    counted = {operand for each in waits for operand in each.operands if type(operand) is type(SCOREBOARDS[0])}
    ordinary = [board for board in SCOREBOARDS if board not in counted]

    def board(old):
        return old if old is None or old in counted else rng.choice([None, *ordinary])

    for at, instruction in enumerate(instructions):
        if instruction:
            old = instruction.ctl
            wait = [*(old.wait & counted), *rng.sample(ordinary, rng.randrange(2))]
            ctl = Ctl(rng.randint(1, 11), wait=wait, read=board(old.read), write=board(old.write))
            words[at] = words[at] & ~CONTROL_MASK | ctl.bits
    return code_of(words)


def scrambled(cubin, seed=0):
    for image in (each.image for each in Cubin(cubin).functions.values()):
        cubin = cubin.replace(image.code, scrambled_code(image.code, image.chip, seed))
    return cubin
