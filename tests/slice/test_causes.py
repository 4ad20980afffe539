"""The verdict on every kind of failure that benchmarks/failures.py plays."""

import pytest

from benchmarks.failures import KINDS, Score, play

# The seeds take turns at the evidence. With these the hosts have agents, and with the rest they have none.
WITH_AGENTS, WITHOUT_AGENTS = (0, 1, 4), (2, 3)
# What is still missed, by kind and seed.
MISSED = {}
every_kind = pytest.mark.parametrize("failure", KINDS, ids=lambda failure: failure.name)


@every_kind
def test_the_cause_and_the_first_suspect_are_right(failure):
    for seed in (each for each in WITH_AGENTS if (failure.name, each) not in MISSED):
        result = play(failure, seed)
        suspects = [node.name for node in result.truth.suspects] or [None]
        assert (result.cause, result.suspect in suspects) == (result.truth.cause, True), (
            seed,
            result.summary,
        )


@every_kind
def test_a_healthy_host_is_not_blamed_however_little_is_known(failure):
    for seed in WITHOUT_AGENTS:
        result = play(failure, seed)
        assert result.score is not Score.INNOCENT, (seed, result.summary)
