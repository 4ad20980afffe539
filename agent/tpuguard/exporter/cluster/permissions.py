"""Which of the permissions that the agent needs it lacks. Asking changes nothing in the cluster."""

from tpuguard.kube.api import Api
from tpuguard.model.settings import Settings

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def missing_permissions(api: Api, settings: Settings) -> list[str]:
    needed = [(verb, resource, "") for resource in ("pods", "nodes") for verb in ("list", "watch")]
    if not settings.no_events:
        needed += [("create", "events", "default"), ("patch", "events", "default")]
    needed += [
        (verb, "events", each) for each in settings.pod_event_namespaces for verb in ("create", "patch")
    ]
    if settings.node_condition or settings.host_condition:
        needed.append(("patch", "nodes/status", ""))
    return [
        f"{verb} {resource}" + (f" in the namespace {space}" if space not in ("", "default") else "")
        for verb, resource, space in needed
        if not may(api, verb, resource, space)
    ]


def may(api: Api, verb: str, resource: str, namespace: str) -> bool:
    resource, _, part = resource.partition("/")
    attributes = {"verb": verb, "resource": resource, "subresource": part, "namespace": namespace}
    answer = api.request(
        "check permissions", "POST", _REVIEWS, body={"spec": {"resourceAttributes": attributes}}
    )
    return bool(answer.get("status", {}).get("allowed"))
