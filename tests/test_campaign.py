"""A slice of the fault campaign, and of the count of flipped bits that are caught."""

import pytest

from campaign import faults, sequences
from campaign.promises import breaches, verdict_of
from campaign.trial import Plan, Trial
from detection import TARGETS, Flipper


def broken(plan, folder, libraries):
    trial = Trial(plan, folder, libraries / "nvml.so")
    trial.run()
    return dict(breaches(trial, verdict_of(trial)))


@pytest.mark.parametrize("seed", [3, 4, 13, 22, 23, 27, 28, 36, 37, 62])
@pytest.mark.slow
def test_the_promises_hold(seed, tmp_path, libraries):
    assert broken(faults.draw(faults.FAULTY, seed), tmp_path, libraries) == {}


@pytest.mark.slow
def test_the_outputs_agree_all_through_a_sequence_of_runs(tmp_path):
    assert list(sequences.breaches(4, tmp_path, steps=4)) == []


@pytest.mark.slow
def test_the_campaign_notices_a_wrong_verdict(tmp_path, libraries):
    misinformed = Plan("", 2, ["--inject=1:bitflip"], must_not_pass={0}, decisive=True)
    assert set(broken(misinformed, tmp_path, libraries)) == {
        "false healthy",
        "false unhealthy",
        "undecided",
    }


def test_a_flip_at_either_end_of_a_word_is_caught():
    flipper = Flipper(None)
    load = flipper.load("bf16")
    for target in TARGETS:
        assert all(flipper.in_a_product(load, target, bit) for bit in (0, 15))
    assert all(flipper.in_memory(bit) for bit in (0, 63))
