"""Variables that look like one of ours and are not. A misspelt TPUGUARD_OBSERVE_ONLY would read."""

import difflib
import re
from collections.abc import Iterable, Set

from tpuguard.process.errors import SetupError

_PREFIX = "TPUGUARD"
# These belong to tpuguard-job, which may be installed beside us.
_OF_JOBS = {"TPUGUARD_JOB", "TPUGUARD_JOB_GUARDED", "TPUGUARD_AGENT_URL"}


def refuse_near_misses(variables: Iterable[str], known: Set[str]) -> None:
    for variable in variables:
        if variable not in known | _OF_JOBS and (meant := _meant(variable, known)):
            raise SetupError(f"{variable} is not a setting. Use {meant}, or unset it.")


def _meant(variable: str, known: Set[str]) -> str | None:
    """Case and punctuation are ignored. Unlike names pass, since Kubernetes adds some for Services."""
    by_letters = {_letters(name).removeprefix(_PREFIX): name for name in sorted(known)}
    letters = _letters(variable[:100])
    # The prefix may have gained or lost a letter too.
    for length in (len(_PREFIX), len(_PREFIX) - 1, len(_PREFIX) + 1):
        prefix, name = letters[:length], letters[length:]
        if len(name) > 1 and difflib.get_close_matches(prefix, [_PREFIX], cutoff=0.8):
            cut_short = [
                each for each, full in by_letters.items() if _letters(full.rpartition("_")[0]) == letters
            ]
            for match in difflib.get_close_matches(name, by_letters, n=1, cutoff=0.8) or cut_short:
                return by_letters[match]
    return None


def _letters(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "", name.upper())
