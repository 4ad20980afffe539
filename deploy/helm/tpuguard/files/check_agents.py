"""`helm test`: some of the release's agents must answer and see their chips.

Pods are found through the API and asked by IP, which needs no Service and no DNS.
"""

import json
import os
import ssl
import sys
import time
from urllib.parse import urlencode
from urllib.request import Request, urlopen

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
MOST_PODS = 20
PATIENCE = 30
FAULTS = {"blind", "no_chips"}


class CheckError(Exception):
    pass


def address(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def list_pods(namespace, selector):
    api = address(os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"])
    query = urlencode({"labelSelector": selector, "limit": MOST_PODS})
    with open(f"{ACCOUNT}/token") as token:
        headers = {"Authorization": f"Bearer {token.read()}"}
    request = Request(f"https://{api}/api/v1/namespaces/{namespace}/pods?{query}", headers=headers)
    context = ssl.create_default_context(cafile=f"{ACCOUNT}/ca.crt")
    try:
        with urlopen(request, timeout=5, context=context) as reply:
            pods = json.load(reply)["items"]
    except OSError as error:
        raise CheckError(f"cannot list pods in {namespace}: {error}") from None
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def get(url):
    # The certificate does not name pod IPs, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with urlopen(url, timeout=5, context=context) as reply:
            return reply.read()
    except OSError as error:
        raise CheckError(f"{url}: {error}") from None


def check(pod, scheme):
    name = pod["metadata"]["name"]
    if "podIP" not in pod["status"]:
        raise CheckError(f"{name} has not started")
    port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
    url = f"{scheme}://{address(pod['status']['podIP'], port)}"
    get(f"{url}/readyz")
    if b"tpuguard_build_info" not in get(f"{url}/metrics"):
        raise CheckError(f"{name} serves no tpuguard metrics")
    holds = {hold["reason"]: hold["meaning"] for hold in json.loads(get(f"{url}/status"))["gate"]["holds"]}
    if faults := [meaning for reason, meaning in holds.items() if reason in FAULTS]:
        raise CheckError(f"{name}: {'; '.join(faults)}")
    return f"{name}: ok, holding for: {', '.join(holds) or 'nothing'}"


def check_all(pods, scheme):
    if not pods:
        raise CheckError("no agent runs: check that some node matches the affinity and nodeSelector")
    return "\n".join(check(pod, scheme) for pod in pods)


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
