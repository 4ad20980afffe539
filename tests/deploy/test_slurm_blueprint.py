"""The Cluster Toolkit blueprint, against the toolkit's rules, and the script that installs the agent."""

import re
import subprocess

import pytest
import yaml

from tests.support.needs import need_root
from tests.support.slurm import BLUEPRINT, HOME, INSTALL, PROLOG, SENSOR_UNIT, UNIT

# From `simple_nodes` in the toolkit's community/modules/internal/slurm-gcp/nodeset_tpu/main.tf.
KEEP_PREEMPTIBLE = ("v2-8", "v3-8", "v4-8")
# The tags of slurm-gcp's TPU container, from its docs/images.md.
CONTAINER_VERSIONS = ("2.12.1", "2.13.0", "2.13.1", "2.14.0", "2.14.1", "2.15.0")

DOCUMENT = yaml.safe_load(BLUEPRINT.read_text())
VARS = DOCUMENT["vars"]
MODULES = {module["id"]: module for module in DOCUMENT["deployment_groups"][0]["modules"]}


def test_the_defaults_are_ones_that_the_toolkit_honours():
    nodeset = MODULES["tpu_nodeset"]["settings"]
    assert (nodeset["node_type"], nodeset["preemptible"]) == ("$(vars.tpu_type)", "$(vars.preemptible)")
    assert VARS["tpu_type"] in KEEP_PREEMPTIBLE or not VARS["preemptible"]
    assert nodeset["tf_version"] in CONTAINER_VERSIONS
    assert VARS["zone"].rpartition("-")[0] == VARS["region"]
    assert MODULES["tpu_partition"]["settings"]["is_default"]
    assert {used for module in MODULES.values() for used in module.get("use", ())} <= set(MODULES)


def test_the_modules_hold_no_expression_but_a_declared_variable():
    # The toolkit takes every $(...) as its own, a shell's included, and may refuse ghpc_stage here.
    expressions = set(re.findall(r"\$\((.*?)\)", str(MODULES)))
    assert expressions <= {f"vars.{name}" for name in VARS}
    assert MODULES["controller"]["settings"]["prolog_scripts"][0]["source"] == "$(vars.prolog)"
    assert VARS["prolog"] == f'$(ghpc_stage("{PROLOG.relative_to(BLUEPRINT.parent)}"))'


@pytest.mark.parametrize("preemptible", ["true", "false"])
@pytest.mark.parametrize("tpu_type", [*KEEP_PREEMPTIBLE, "v2-32", "v3-128", "v4-16", "v4-80"])
def test_the_agent_is_told_the_capacity_type_that_the_toolkit_really_asks_for(
    tmp_path, tpu_type, preemptible
):
    values = VARS | {"preemptible": preemptible, "tpu_type": tpu_type}
    script = MODULES["controller"]["settings"]["controller_startup_script"].replace(HOME, str(tmp_path))
    script = re.sub(r"\$\(vars\.(\w+)\)", lambda found: values[found[1]], script)
    done = subprocess.run(["sh", "-c", script], check=True, capture_output=True, text=True)
    asked, kept = preemptible == "true", tpu_type in KEEP_PREEMPTIBLE
    assert (tmp_path / "tpuguard.env").read_text().split() == [
        "TPUGUARD_ZONE=us-central1-f",
        f"TPUGUARD_CAPACITY_TYPE={'preemptible' if asked and kept else 'on-demand'}",
    ]
    assert (f"ignores preemptible for {tpu_type}" in done.stderr) == (asked and not kept)


# This stands in for micromamba, and for the Python and the agent that it leads to. It fails at the step
# named in FAIL. tools/test-install.sh runs the real ones.
STAND_IN = """#!/bin/sh
case "$*" in *"${FAIL:-no step}"*) exit 1 ;; esac
case "$*" in
  create*) while [ "$1" != --prefix ]; do shift; done; install -D -m 775 "$0" "$2/bin/python" ;;
  "-I -m venv"*) install -D "$0" "$4/bin/python" ;;
  *" install "*) install "$0" "${0%/*}/tpuguard" ;;
esac
"""


@pytest.fixture
def home(tmp_path):
    return tmp_path / "apps/tpuguard"


@pytest.fixture
def install(tmp_path, home):
    """Runs a copy of the script that installs in `home`, from a folder with a space in its name."""
    need_root()
    (script := tmp_path / "a checkout/deploy/slurm/install.sh").parent.mkdir(parents=True)
    script.write_text(INSTALL.read_text().replace(HOME, str(home)))
    (script.parents[1] / "systemd").symlink_to(UNIT.parent)
    (tmp_path / "micromamba").write_text(STAND_IN)
    (tmp_path / "micromamba").chmod(0o755)

    def run(arguments=("./micromamba",), fail=""):
        environment = {"PATH": "/usr/bin:/bin", "FAIL": fail}
        command = ["sh", script, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, umask=0o077, capture_output=True, text=True
        )

    return run


def test_an_upgrade_keeps_the_settings_and_the_files_of_running_agents(install, home):
    assert install().returncode == 0
    first = (home / "bin/tpuguard").resolve()
    (home / "tpuguard.env").write_text("TPUGUARD_ZONE=us-central1-f\n")
    assert install().returncode == 0
    assert (home / "bin/tpuguard").resolve(strict=True) != first
    assert first.exists()
    assert (home / "tpuguard.env").read_text() == "TPUGUARD_ZONE=us-central1-f\n"
    for unit in (UNIT, SENSOR_UNIT):
        assert (home / unit.name).read_text() == unit.read_text()


def test_everyone_can_read_the_installation_and_only_root_can_write_it(install, home):
    assert install().returncode == 0
    assert {path.stat().st_mode & 0o777 for path in (home.parent, *home.parent.rglob("*"))} == {0o644, 0o755}


@pytest.mark.parametrize("step", ["create", "-m venv", " download ", " install ", "--version"])
def test_a_failed_upgrade_changes_nothing(install, home, step):
    assert install().returncode == 0
    before = {path: path.resolve() for path in home.rglob("*")}
    done = install(fail=step)
    assert (done.returncode, "keep the agent that they had" in done.stderr) == (1, True)
    assert {path: path.resolve() for path in home.rglob("*")} == before


@pytest.mark.parametrize("arguments", [(), ("./missing",), ("./a checkout",)])
def test_without_micromamba_the_script_says_so_and_makes_nothing(install, home, arguments):
    done = install(arguments)
    assert (done.returncode, "path of micromamba" in done.stderr, home.exists()) == (2, True, False)
