"""Runs Checkov on every profile, and fails unless it finds just what docs/safety.md lists.

    python tools/checkov.py PATH/TO/checkov

A finding that the chart suppresses has to be listed too, and the restricted profile may have no other.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = "docs/safety.md"
PROFILES = ("default", "minimal", "restricted")
SETTINGS = (
    "image.repository=tpuguard",
    f"image.digest=sha256:{'0' * 64}",
    *(f"networkPolicy.{each}enabled=true" for each in ("", "egress.", "apiProxy.")),
    *(f"{each}.enabled=true" for each in ("gateway", "gateway.service", "tls")),
    *(f"admission.{each}.enabled=true" for each in ("collectors", "headroom")),
    *(f"monitoring.{each}.enabled=true" for each in ("serviceMonitor", "dashboards")),
    "tls.secretName=serving",
    "admission.collectors.namespaces={training}",
    "kubernetes.podEventNamespaces={training}",
    "kubernetes.nodeCondition=true,kubernetes.hostCondition=true",
    "sliceRole.create=true,sliceRole.subjects[0].kind=Group,sliceRole.subjects[0].name=oncall",
)

# The profile, the check's id, and the kind of object.
Finding = tuple[str, str, str]


def listed() -> set[Finding]:
    rows = re.findall(r"^\| (`CKV.*?) \| (.*?) \| (.*?) \| .+ \|$", (ROOT / PAGE).read_text(), re.MULTILINE)
    return {
        (profile, check, kind)
        for checks, kinds, profiles in rows
        for check in re.findall(r"CKV\w+", checks)
        for kind in re.findall(r"`(\w+)`", kinds)
        for profile in (PROFILES if profiles == "all" else profiles.split(", "))
    }


def render(profile: str) -> bytes:
    command = ["helm", "template", "tpuguard", str(ROOT / "deploy/helm/tpuguard"), "--namespace=tpuguard"]
    command += ["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]
    command += ["--kube-version=1.36.0", *(f"--set={each}" for each in (*SETTINGS, f"profile={profile}"))]
    return subprocess.check_output(command)


def scan(checkov: str, profile: str) -> dict[str, set[Finding]]:
    """The checks that failed, and those that were skipped because the chart suppresses them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chart.yaml").write_bytes(render(profile))
        # Checkov would call its vendor. In a network namespace of its own it cannot.
        command = ["unshare", "--map-root-user", "--net", checkov, "--skip-download", "--soft-fail"]
        command += ["--framework=kubernetes", "--output=json", f"--directory={folder}"]
        report = json.loads(subprocess.check_output(command))
    summary, results = report["summary"], report["results"]
    if summary["parsing_errors"] or not summary["passed"]:
        sys.exit(f"Checkov could not read the profile {profile}: {summary}")
    print(f"{profile}: {summary['passed']} passed, {summary['failed']} failed, {summary['skipped']} skipped")
    return {
        key: {
            (profile, each["check_id"], each["resource"].split(".")[0]) for each in results[f"{key}_checks"]
        }
        for key in ("failed", "skipped")
    }


def main(checkov: str) -> int:
    scans = {profile: scan(checkov, profile) for profile in PROFILES}
    found = {finding for each in scans.values() for finding in each["failed"] | each["skipped"]}
    problems = {
        f"is found, and {PAGE} does not list it": found - listed(),
        f"is listed in {PAGE}, and no longer found": listed() - found,
        "fails, and this profile must pass": scans["restricted"]["failed"],
    }
    for problem, findings in problems.items():
        for profile, check, kind in sorted(findings):
            print(f"{profile}: {check} on a {kind} {problem}.", file=sys.stderr)
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
