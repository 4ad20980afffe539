"""Grants, from the chart's values to the alerts, run by promtool."""

import pytest

from tests.support.chart import refusal
from tests.support.monitoring import RULES, expect, grants, groups_in, promtool_test, rules_in, write_rules
from tests.support.scraped import Agent, both_ways, stored

ZONE = "us-central1-f"
NAMES = {"tpu_chips", "tpu_chips_held", "tpu_node_info"}
FIRING = 'group by (alertname, generation, zone, capacity_type) (ALERTS{alertstate="firing"})'


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    listed = [("v2-8", 12, ZONE, True), ("v2-32", 2, ZONE, True), ("v5litepod-4", 2, ZONE, False)]
    listed += [("tpu7x-8", 250_000, ZONE, False)]
    settings = ("GrantNearLimit.ratio=0.85", "GrantNearLimit.for=1m", "OutsideGrants.for=1m")
    path = tmp_path_factory.mktemp("quota") / "rules.yaml"
    return write_rules(path, *grants(*listed), *(f"alerts.{each}" for each in settings))


def host(name, generation="v2", zone=ZONE, capacity_type="preemptible", **details):
    return Agent(name, **details).place(generation, zone, capacity_type)


def by(label, name, **values):
    return expect(f"sum by ({label}) ({name})", 3, *(({label: k}, v) for k, v in values.items()))


def check(folder, rules, agents, *checks, scraper="operator"):
    promtool_test(folder, rules, stored(scraper, NAMES, agents), checks)


@both_ways
def test_sixteen_v2_8_count_as_128_cores_and_one_in_the_wrong_zone_fires(scraper, rules, tmp_path):
    agents = [host(f"n{number}") for number in range(14)]
    agents += [
        host("flex", capacity_type="flex-start"),
        host("idle").idle(),
        host("stray", zone="us-central1-b"),
    ]
    fired = {"alertname": "OutsideGrants", "generation": "v2", "zone": "us-central1-b"}
    totals = {"chips": 64, "chips_held": 60, "cores": 128, "cores_held": 120}
    check(
        tmp_path,
        rules,
        agents,
        *(expect(f'sum(placement:tpu_{k}:sum{{zone="{ZONE}"}})', 3, ({}, v)) for k, v in totals.items()),
        by("generation", "grant:tpu_cores:limit", v2=160, v5e=8, **{"7x": 2_000_000}),
        by("generation", "grant:tpu_cores_present:ratio", v2=0.8, v5e=0, **{"7x": 0}),
        expect(FIRING, 3, (fired | {"capacity_type": "preemptible"}, 1)),
        scraper=scraper,
    )


def test_clusters_fill_a_grant_together_and_only_with_its_own_kind(rules, tmp_path):
    agents = [host("n1", "v5e", ZONE, "on-demand"), host("n1", "v5e", ZONE, "reserved", cluster="west")]
    agents += [host("n2", "v5e", ZONE, "spot")]
    where = {"generation": "v5e", "zone": ZONE}
    near = where | {"alertname": "GrantNearLimit"}
    outside = where | {"alertname": "OutsideGrants", "capacity_type": "spot"}
    share = by("generation", "grant:tpu_cores_present:ratio > 0", v5e=1)
    check(tmp_path, rules, agents, share, expect(FIRING, 3, (near, 1), (outside, 1)), scraper="managed")


@both_ways
def test_deleted_nodes_leave_their_grant_and_their_alerts_end(scraper, rules, tmp_path):
    agents = [host(name, "v5e", ZONE, "on-demand", end=4) for name in ("a", "b")]
    agents += [host("stray", zone="us-central1-b", end=4), host("c", "v5e", ZONE, "on-demand", start=6)]
    active = "count(last_over_time(ALERTS[1s]))"
    share = expect('max(grant:tpu_cores_present:ratio{generation="v5e"})', 7, ({}, 0.5))
    check(tmp_path, rules, agents, expect(active, 3, ({}, 2)), expect(active, 7), share, scraper=scraper)


def test_reserved_capacity_can_be_left_out(tmp_path):
    settings = (*grants(("v5litepod-4", 2, ZONE, False)), "grantsIgnoreReserved=true")
    agents = [host("a", "v5e", ZONE, "on-demand"), host("b", "v5e", ZONE, "reserved")]
    agents += [host("elsewhere", "v6e", ZONE, "reserved")]
    share = by("generation", "grant:tpu_cores_present:ratio", v5e=0.5)
    totals = by("capacity_type", "placement:tpu_chips:sum", reserved=8, **{"on-demand": 4})
    check(
        tmp_path, write_rules(tmp_path / "rules.yaml", *settings), agents, share, totals, expect("ALERTS", 3)
    )


def test_a_node_of_unknown_place_is_in_the_totals_and_fires_nothing(rules, tmp_path):
    agents = [host("a", zone=""), host("b", capacity_type=""), host("c", generation="")]
    # An agent and its successor, which has not read its Node yet.
    agents += [host("d", pod="old").set("tpu_node_info", None, 2), host("d", "v2", "", "", start=2)]
    check(
        tmp_path,
        rules,
        agents,
        by("generation", "placement:tpu_chips:sum", v2=12, unknown=4),
        by("zone", "placement:tpu_cores:sum", unknown=8, **{ZONE: 16}),
        by("generation", "grant:tpu_cores_present:ratio > 0", v2=0.05),
        expect("ALERTS", 3),
    )


def test_with_no_grant_each_generation_is_counted_and_there_is_no_alert(tmp_path):
    cores = {"v2": 8, "v3": 8, "v4": 8, "v5e": 4, "v5p": 8, "v6e": 4, "7x": 8}
    agents = [host(generation, generation) for generation in cores]
    check(tmp_path, RULES, agents, by("generation", "placement:tpu_cores:sum", **cores))
    assert not [name for name in rules_in(RULES, "alert") if "Grant" in name]


def test_no_two_rules_record_the_same_grant(rules):
    found = [rule for group in groups_in(rules) for rule in group["rules"]]
    assert sum(rule.get("record") == "grant:tpu_cores:limit" for rule in found) == 3


@pytest.mark.parametrize("name", ["v5e-8", "v2", "v2-4", "v6e-3"])
def test_a_wrong_type_name_is_refused_with_right_ones(name):
    message = refusal(*(f"monitoring.{each}" for each in grants((name, 1, ZONE, True))))
    assert f'grants[0].type "{name}" is not a TPU type' in message
    assert "v2-8" in message
    assert "v5litepod-4" in message


@pytest.mark.parametrize("setting", ["zone=us-central1", 'zone=us-central1-f"', "count=0", "spot=true"])
def test_a_malformed_grant_is_refused(setting):
    settings = (*grants(("v2-8", 1, ZONE, True)), f"grants[0].{setting}")
    assert setting.partition("=")[0] in refusal(*(f"monitoring.{each}" for each in settings))
