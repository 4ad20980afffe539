"""The last commit's tpuguard-job, installed by pip into an empty Python outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.job_process import TENSORCORE
from tests.support.job_python import PROJECT
from tests.support.needs import need_program
from tests.support.process import eventually

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
GIT_URL = f"git+file://{PROJECT}#subdirectory=job"
RELEASE = "72cbd49"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", GIT_URL], cwd=folder, check=True)
    [only] = folder.iterdir()
    return only


@pytest.fixture
def pythons(program, tmp_path):
    """It replaces the fixture of that name, so `start_job` uses this Python."""
    need_program(program)
    base = os.path.realpath(shutil.which(program))
    subprocess.run([base, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return {True: tmp_path / "venv/bin/python"}


def test_the_wheel_suits_any_python_and_has_the_licence(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        [licence] = [name for name in archive.namelist() if name.endswith("/LICENSE")]
        assert archive.read(licence) == (PROJECT / "LICENSE").read_bytes()


@pytest.mark.parametrize(("source", "program"), [("wheel", "python3.10"), ("git", "python3")])
def test_one_install_guards_a_job_and_removal_leaves_nothing(
    source, wheel, pythons, node, run_agent, start_job, job_vbar, tmp_path
):
    pip = [*PIP, "--python", pythons[True]]
    subprocess.run([*pip, "install", wheel if source == "wheel" else GIT_URL], cwd=tmp_path, check=True)
    # At this pace a value outlasts a stall of the machine.
    agent = run_agent("--interval=3s")
    job = start_job(agent.url)
    assert (eventually(job.data), job.markers, job_vbar.reads) == (TENSORCORE, 1, 0)
    assert job.value("sys.modules['tpuguard_job'].__file__").startswith(str(tmp_path))
    assert job.finish() == ""
    assert start_job(agent.url, arguments=["-m", "tpuguard_job"]).process.wait() == 0

    subprocess.run([*pip, "uninstall", "--yes", "tpuguard-job"], cwd=tmp_path, check=True)
    assert list((tmp_path / "venv").rglob("*tpuguard*")) == []


@pytest.mark.parametrize("program", ["python3"])
@pytest.mark.parametrize("older", ["agent", "job"])
def test_either_side_works_with_the_other_of_the_last_release(
    older, wheel, pythons, node, run_agent, start_job, job_vbar, tmp_path
):
    archive = subprocess.check_output(["git", "-C", PROJECT, "archive", RELEASE, older])
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    package = tmp_path / "job" if older == "job" else wheel
    subprocess.run([*PIP, "--python", pythons[True], "install", package], check=True)
    agent = run_agent(env={"PYTHONPATH": str(tmp_path / "agent")})
    job = start_job(agent.url)
    assert (eventually(job.data), job.markers, job_vbar.reads, job.finish()) == (TENSORCORE, 1, 0, "")
    assert ("close_announced" in agent.page.text) == (older == "job")
