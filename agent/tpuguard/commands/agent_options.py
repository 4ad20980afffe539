"""How the commands find a running agent."""

import os

import click

from tpuguard.agents.client import Client
from tpuguard.commands.types import URL
from tpuguard.model.settings import Settings

AGENT_OPTIONS = (
    click.Option(["--agent-url"], type=URL, help="The agent.  [default: http://127.0.0.1:10431]"),
    click.Option(["--insecure"], is_flag=True, help="Do not check the agent's certificate."),
)


def to_client(agent_url: str | None, insecure: bool) -> Client:
    if agent_url:
        return Client(agent_url, insecure=insecure)
    # Under `kubectl exec` we have the agent's own settings. Its certificate will not name the loopback.
    scheme = "https" if os.environ.get("TPUGUARD_TLS_CERT_FILE") else "http"
    return Client(f"{scheme}://127.0.0.1:{Settings.listen.port}", insecure=True)
