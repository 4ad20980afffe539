"""A survey as one file, for a support case."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from tpuguard.process.errors import SetupError
from tpuguard.slice.survey import Survey

MOST_BYTES = 256 * 2**20
# A survey has no credential of ours and no pod's spec. A job's error text could still quote a secret.
_VALUE = r"""[^\s"'\\]"""
_QUOTE = r"""(?:\\?["'])?"""
_WORD = r"(?:token|secret|passw(?:or)?d|key|credential|signature)s?"
_PATTERNS = (
    r"(://)[^\s/@]{1,200}(?=@)",
    rf"(://{_VALUE}{{1,300}}?\?){_VALUE}+",
    rf"((?:bearer +|authorization: \w+ | --[\w-]{{0,40}}{_WORD} +|{_WORD}{_QUOTE} *[=:] *){_QUOTE}){_VALUE}+",
    # These are known by their form: Hugging Face, GitHub, Google and AWS tokens, JWTs, and private keys.
    r"(?-i:hf_|gh[pousr]_|github_pat_|ya29\.|AIza|AKIA|eyJ)[\w.-]{16,}",
    r"PRIVATE KEY-----(?:[\w+/=\s]|\\+n)+",
)
_SECRETS = re.compile("|".join(_PATTERNS), re.IGNORECASE)


def refuse_to_overwrite(path: Path) -> None:
    if path.exists():
        raise SetupError(f"{path} exists. Read a bundle with --from-bundle, or choose another name.")
    if not path.parent.is_dir():
        raise SetupError(f"there is no folder {path.parent} for the bundle.")


def write(survey: Survey, path: Path) -> None:
    # One host at a time, since a large survey would take several times its size as plain objects.
    hosts = [
        msgspec.Raw(json.dumps(_clean(msgspec.to_builtins(host)), separators=(",", ":")))
        for host in survey.hosts
    ]
    rest = _clean(msgspec.to_builtins(msgspec.structs.replace(survey, hosts=[])))
    data = msgspec.json.encode(rest | {"hosts": hosts})
    try:
        with path.open("xb") as file:
            file.write(data + b"\n")
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}.") from None


def _clean(value: Any) -> Any:
    if isinstance(value, dict):
        return {_clean(key): _clean(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_clean, value))
    return _without_secrets(value) if isinstance(value, str) else value


@functools.lru_cache(4096)
def _without_secrets(text: str) -> str:
    """A lone surrogate is spelt out, as it is on the screen."""
    return _SECRETS.sub(r"\1\2\3[removed]", text).encode(errors="backslashreplace").decode()


def read(path: Path) -> Survey:
    try:
        data = bytearray()
        with path.open("rb") as file:
            while piece := file.read(2**20):
                data += piece
                if len(data) > MOST_BYTES:
                    raise SetupError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB for a bundle.")
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != "tpuguard-slice-bundle":
            raise SetupError(f"{path} is not a bundle. `tpuguard slice --bundle FILE` writes one.")
        if isinstance(version := document.get("version"), int) and version > 1:
            raise SetupError(f"{path} is a bundle of version {version}. Use a newer tpuguard.")
        return msgspec.convert(document, Survey)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SetupError(f"{path} is damaged, or is not a bundle: {error}.") from None
