"""`helm test`: every agent of the release must answer, see its chips, and know of no fault of its host.

An unguarded collector is mentioned and fails nothing, since it is no fault of the release.

Pods are found through the API and asked by IP, which needs no Service and no DNS.
"""

import json
import os
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlencode
from urllib.request import Request, urlopen

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
PAGE = 50
AT_ONCE = 16
MOST_LINES = 20
PATIENCE = 30
FAULTS = {"blind", "no_chips"}
# `make manifests` writes this line, from the alerts' definitions.
HOST_FAULTS = {"VbarAgentMissing", "LeftoverHolder", "ChipUnbound", "ChipMissing", "IciLinkUnhealthy"}


class CheckError(Exception):
    pass


class Outcome(NamedTuple):
    ok: bool
    line: str
    node: str
    unguarded: list


def address(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def list_pods(namespace, selector):
    """Each pod's name, node, and address if it has one."""
    api = address(os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"])
    with open(f"{ACCOUNT}/token") as token:
        headers = {"Authorization": f"Bearer {token.read()}"}
    context = ssl.create_default_context(cafile=f"{ACCOUNT}/ca.crt")
    query = {"labelSelector": selector, "limit": PAGE}
    while True:
        request = Request(
            f"https://{api}/api/v1/namespaces/{namespace}/pods?{urlencode(query)}", headers=headers
        )
        try:
            with urlopen(request, timeout=20, context=context) as reply:
                page = json.load(reply)
        except OSError as error:
            raise CheckError(f"cannot list pods in {namespace}: {error}") from None
        for pod in page["items"]:
            if "deletionTimestamp" not in pod["metadata"]:
                ip, port = (
                    pod["status"].get("podIP"),
                    pod["spec"]["containers"][0]["ports"][0]["containerPort"],
                )
                yield pod["metadata"]["name"], pod["spec"].get("nodeName"), ip and address(ip, port)
        query["continue"] = page["metadata"].get("continue")
        if not query["continue"]:
            return


def get(url):
    # The certificate does not name pod IPs, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with urlopen(url, timeout=5, context=context) as reply:
            return reply.read()
    except OSError as error:
        raise CheckError(f"{url}: {error}") from None


def check(url):
    """What to say of an agent that is well, and the unguarded collectors that it sees."""
    get(f"{url}/readyz")
    if b"tpuguard_build_info" not in get(f"{url}/metrics"):
        raise CheckError("it serves no tpuguard metrics")
    status = json.loads(get(f"{url}/status"))
    holds = {hold["reason"]: hold["meaning"] for hold in status["gate"]["holds"]}
    faults = [meaning for reason, meaning in holds.items() if reason in FAULTS]
    alerts = (each for each in status["alerts"] if each["alert"] in HOST_FAULTS and each.get("active", True))
    if faults := faults + [f"{each['alert']}: {each['message']}" for each in alerts]:
        raise CheckError("; ".join(faults))
    unguarded = sorted(
        {
            each["kind"] + (f" in {each['pod']}" if each["pod"] else "")
            for each in status["collectors"] or ()
            if not each["guarded"]
        }
    )
    return f"ok, not reading now [{', '.join(holds)}]" if holds else "ok", unguarded


def warning(nodes):
    """Lines about the nodes that have an unguarded collector, from each one's name and collectors."""
    if not nodes:
        return []
    return [
        f"Warning: on {len(nodes)} of their nodes, an unguarded collector can crash vbar_control_agent.",
        *(f"  {node}: {', '.join(collectors)}" for node, collectors in nodes[:MOST_LINES]),
        "`tpuguard fleet` lists them by job, each with its fix.",
    ]


def check_all(pods, scheme):
    def outcome(pod):
        name, node, where = pod
        try:
            if not where:
                raise CheckError("it has not started")
            verdict, unguarded = check(f"{scheme}://{where}")
            return Outcome(True, f"{name}: {verdict}", node, unguarded)
        except CheckError as error:
            return Outcome(False, f"{name} on {node}: {error}", node, [])

    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = list(pool.map(outcome, pods))
    if not outcomes:
        raise CheckError("no agent runs: check that some node matches the affinity and nodeSelector")
    if failed := [each.line for each in outcomes if not each.ok]:
        raise CheckError("\n".join([f"{len(failed)} of {len(outcomes)} agents", *failed[:MOST_LINES]]))
    lines = [*(each.line for each in outcomes[:MOST_LINES]), f"All {len(outcomes)} agents are well."]
    return "\n".join(lines + warning([(each.node, each.unguarded) for each in outcomes if each.unguarded]))


def main(namespace, selector, scheme):
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            print(check_all(list_pods(namespace, selector), scheme))
            return
        except CheckError as error:
            if time.monotonic() > deadline:
                sys.exit(f"Failed: {error}")
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
