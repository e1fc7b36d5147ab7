"""The emulator gives, bit for bit, the answers that a real card gave."""

import pytest

from hardware import answers, probes

GROUPS = probes.groups()
RECORDED = answers.read()


@pytest.mark.parametrize("group", GROUPS)
def test_the_emulator_answers_as_the_card_did(group):
    cases = GROUPS[group]()
    known = {name: makers for name, makers in cases.items() if name in RECORDED}
    emulated = {name: [answers.digest(make().emulate()) for make in makers] for name, makers in known.items()}
    assert emulated == {name: RECORDED[name] for name in known}
    if unknown := sorted(cases.keys() - known.keys()):
        pytest.skip(f"no card has run {', '.join(unknown[:3])} yet; see tests/hardware/record.py")


def test_every_recorded_case_is_still_generated():
    names = [name for cases in GROUPS.values() for name in cases()]
    assert RECORDED.keys() - set(names) == set()
    assert len(names) == len(set(names))
