"""What each release of ML Diagnostics reads, and what stops it."""

from tests.real_collectors.releases import ML_DIAGNOSTICS, each_release, pinned_release
from tpuguard.model.collectors import METRICS_ARGUMENT_SINCE, SKIP_VARIABLE_SINCE

EACH_RELEASE = each_release(ML_DIAGNOSTICS)


def three(found):
    return len(found) >= 3


@pinned_release(ML_DIAGNOSTICS)
def test_unguarded_it_reads_vbar(agent, job_vbar, prepare_diagnostics):
    assert prepare_diagnostics(agent.url, guarded=False).start().samples()[0] == [79.16, 78.16, 77.16, 76.16]
    assert job_vbar.reads >= 1


@EACH_RELEASE
def test_guarded_it_gets_the_agents_values_and_makes_no_read(agent, job_vbar, prepare_diagnostics):
    run = prepare_diagnostics(agent.url).start()
    assert next(filter(None, run.samples())) == [25] * 4
    assert run.job.markers == 1
    assert "Traceback" not in run.job.finish()
    assert job_vbar.reads == 0


@pinned_release(ML_DIAGNOSTICS)
def test_without_the_agent_the_run_goes_on_and_ends(lost_agent, job_vbar, prepare_diagnostics):
    run = prepare_diagnostics(lost_agent.url).start()
    assert run.samples(three)[:3] == [[]] * 3
    errors = run.job.finish()
    assert ("Traceback" in errors, "Failed to get TPU" in errors, job_vbar.reads) == (False, False, 0)


@EACH_RELEASE
def test_where_the_policys_variable_stops_its_reads_it_also_chooses_the_master(
    release, job_vbar, prepare_diagnostics
):
    """JAX calls this host 0, so an index of 3 can only have come from the variable of an indexed Job."""
    run = prepare_diagnostics(None, guarded=False, MLRUN_SKIP_LIBTPU="true", JOB_COMPLETION_INDEX="3").start()
    obeyed = release.number >= SKIP_VARIABLE_SINCE
    assert (run.samples(three)[:3] == [None] * 3, job_vbar.reads == 0) == (obeyed, obeyed)
    assert run.job.value("host_utils.is_master_host()") != obeyed


@EACH_RELEASE
def test_which_releases_read_by_default_and_which_have_the_argument(release, job_vbar, prepare_diagnostics):
    run = prepare_diagnostics(None, guarded=False).start(system_metrics=None)
    run.wait_for_rounds()
    assert (job_vbar.reads > 0) == (release.number < (1, 0, 6))
    assert run.has_switch == (release.number >= METRICS_ARGUMENT_SINCE)


@each_release(ML_DIAGNOSTICS, since=METRICS_ARGUMENT_SINCE)
def test_the_argument_stops_its_reads_and_later_its_loading_of_the_sdk(
    release, job_vbar, prepare_diagnostics
):
    run = prepare_diagnostics(None, guarded=False).start(system_metrics=False)
    run.wait_for_rounds()
    assert job_vbar.reads == 0
    assert run.job.value("'libtpu.sdk' in sys.modules") == (release.number < (1, 0, 7))
