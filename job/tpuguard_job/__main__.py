"""`python -m tpuguard_job` says whether this Python is guarded, and what the agent answers."""

import sys

from tpuguard_job import _Finder, _is_off, _now, _sleep
from tpuguard_job.addresses import agent_url, gateway_address
from tpuguard_job.client import NoAddressError, NoAnswerError, Reply, Request
from tpuguard_job.closing import OFF_VARIABLE

WAIT_SECONDS = 5.0
NO_SERVICE = (
    "The usual cause is a pod with hostNetwork: true and without dnsPolicy: ClusterFirstWithHostNet.\n"
    "Otherwise, check that the chart has gateway.service.enabled=true, under this name and namespace."
)


def _ask() -> Reply:
    request = Request(agent_url())
    while (reply := request.step()) is None:
        if _now() - request.started > WAIT_SECONDS:
            raise request.give_up()
        _sleep(0.01)
    return reply


def main() -> int:
    guarded = _Finder in sys.meta_path
    if guarded:
        print("Guard: on")
        print(f"Announces its close: {f'no, because {OFF_VARIABLE}=off' if _is_off(OFF_VARIABLE) else 'yes'}")
    elif _is_off():
        print("Guard: off, because TPUGUARD_JOB=off")
    else:
        print("Guard: off. It needs Linux, and tpuguard_job.pth in a site-packages folder of this Python.")
    print(f"Gateway for W&B (not checked): {gateway_address()}")
    print(f"Agent: {agent_url()}")
    try:
        metrics, reason = _ask()
    except NoAnswerError as error:
        print(f"No answer from the agent: {error}")
        if isinstance(error, NoAddressError) and ".svc" in agent_url():
            print(NO_SERVICE)
        return 1
    if reason:
        print(f"The agent has no values now: {reason}")
    for name, rows in metrics.items():
        print(f"{name}: {rows}")
    return 0 if guarded else 1


if __name__ == "__main__":
    sys.exit(main())
