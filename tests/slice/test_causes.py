"""The verdict on every kind of failure that benchmarks/failures.py plays."""

import pytest

from benchmarks.failures import DECOYS, KINDS, SEEDS, Score, play
from tpuguard.slice.causes import Cause

# The seeds take turns at the evidence. With these the hosts have agents, and with the rest they have none.
WITH_AGENTS, WITHOUT_AGENTS = (0, 1, 4), (2, 3)
# The answer that is given instead, for the kinds whose evidence does not always tell. It names no host.
AT_WORST = {
    # A pod that has been pending for under two minutes may only be slow.
    "one_pod_cannot_mount_its_volume": {Cause.NONE},
    # No agent watches a head's node, so its end goes when its pod does.
    "the_head_runs_out_of_memory": {Cause.UNKNOWN, Cause.INTERRUPTED, Cause.PROGRAM},
    # A bug on all hosts can also leave one running until it is stopped.
    "one_process_deadlocks_and_the_rest_time_out": {Cause.PROGRAM, Cause.UNKNOWN},
    "one_peer_of_a_deadlocked_process_aborts_first": {Cause.PROGRAM, Cause.UNKNOWN},
    "the_peers_of_a_deadlocked_process_give_up_one_by_one": {Cause.PROGRAM, Cause.UNKNOWN},
    # Without Events, one pod's kill may be only the first of many for their probes.
    "one_pod_fails_its_liveness_probe": {Cause.UNKNOWN},
    "every_pod_fails_its_probe_in_its_own_time": {Cause.UNKNOWN},
    # An error within the heartbeat's timeout may still be the crash's doing.
    "a_vbar_agent_crashed_harmlessly_before_an_error": {Cause.UNKNOWN},
    # Nothing points to the faulty host.
    "one_agent_is_down_as_another_host_hangs_the_job": {Cause.UNKNOWN},
    "the_one_worker_that_reports_a_slice_error_exits_first": {Cause.UNKNOWN},
    # A pod of which nothing is on record may have been the first to fail.
    "one_agent_is_down_as_a_bug_hits_every_host": {Cause.UNKNOWN},
    "an_agent_is_replaced_after_a_bug": {Cause.UNKNOWN},
    "the_agent_that_saw_the_cause_is_replaced": {Cause.UNKNOWN},
    "a_node_is_scaled_down_after_a_bug": {Cause.UNKNOWN},
    "a_node_is_upgraded_after_an_error": {Cause.UNKNOWN},
    "a_node_dies_and_is_deleted": {Cause.UNKNOWN},
    "an_import_fails_on_every_host": {Cause.UNKNOWN},
}
every_kind = pytest.mark.parametrize("failure", KINDS, ids=lambda failure: failure.name)


@every_kind
def test_the_cause_and_the_first_suspect_are_right(failure):
    for seed in WITH_AGENTS:
        result = play(failure, seed)
        right = {(result.truth.cause, node.name) for node in result.truth.suspects}
        allowed = {(cause, None) for cause in AT_WORST.get(failure.name, ())}
        allowed |= right or {(result.truth.cause, None)}
        assert (result.cause, result.suspect) in allowed, (seed, result.summary)


@every_kind
def test_a_healthy_host_is_not_blamed_however_little_is_known(failure):
    for seed in WITHOUT_AGENTS:
        result = play(failure, seed)
        assert result.score is not Score.INNOCENT, (seed, result.summary)


@pytest.mark.parametrize("failure", DECOYS, ids=lambda failure: failure.name)
def test_no_decoy_is_blamed_at_any_timing(failure):
    results = (play(failure, seed) for seed in SEEDS)
    assert [(each.seed, each.summary) for each in results if each.score is Score.INNOCENT] == []


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("a_node_is_upgraded_after_an_error", 73),
        ("an_import_fails_on_every_host", 134),
        ("one_peer_of_a_deadlocked_process_aborts_first", 134),
        ("a_leftover_process_went_just_in_time", 144),
        ("an_agent_is_replaced_after_a_bug", 214),
        ("one_node_offers_no_chips", 215),
        ("the_kernel_killed_a_stranger_minutes_before_a_bug", 232),
    ],
)
def test_a_rare_timing_blames_no_healthy_host(name, seed):
    result = play(next(each for each in KINDS if each.name == name), seed)
    assert result.score is not Score.INNOCENT, result.summary


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("one_pod_fails_its_liveness_probe", 0),
        ("every_pod_fails_its_probe_in_its_own_time", 2),
        ("a_vbar_agent_crashed_harmlessly_before_an_error", 0),
        ("the_vbar_agent_runs_out_of_memory", 72),
        ("a_node_dies_and_is_deleted", 0),
        ("its_queue_takes_the_quota_back", 3),
        ("one_slow_image_pull_keeps_restarting_the_group", 6),
        ("one_pod_out_of_memory", 6),
    ],
)
def test_little_evidence_is_enough_where_it_tells(name, seed):
    result = play(next(each for each in KINDS if each.name == name), seed)
    assert result.score is Score.RIGHT, result.summary
