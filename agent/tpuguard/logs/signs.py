"""What one entry shows, if anything."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto

from msgspec import Struct

from tpuguard.logs.entry import RESTART, Entry
from tpuguard.model import alerts
from tpuguard.model.signatures import VBAR_AGENT_SPELLINGS, is_checksum_error

LONGEST_QUOTE = 400
# A longer name is another program's, such as that of a job's vbar_control_agent_client.cc.
_WHOLE_NAME = VBAR_AGENT_SPELLINGS + r"(?!(?i:(?:ent)?[_-][a-z]))"


class Kind(StrEnum):
    OOM_KILL = auto()
    SEGFAULT = auto()
    # It aborted, was killed, could not start, or ended for a reason that is not given.
    OTHER_CRASH = auto()
    CHECKSUM_ERROR = auto()
    STACK_FRAME = auto()
    COLLECTOR = auto()
    # A SIGSEGV banner names no program. Frames near it may.
    ANYONES_SEGFAULT = auto()
    # It may tell of a failure of the vBAR agent, in words that we do not know.
    NOT_UNDERSTOOD = auto()
    # The kernel has begun a report. That is harmless if it ends by saying that another process was killed.
    OOM_BEGUN = auto()
    OOM_ENDED = auto()
    # These two come from a job's own log, and are only hints.
    DEVICE_BUSY = auto()
    AGENT_UNREACHABLE = auto()


CRASHES = (Kind.OOM_KILL, Kind.SEGFAULT, Kind.OTHER_CRASH)
# The witness of a line that follows a crash at any distance, and may be repeated for as long as it likes.
AFTERMATH = "aftermath"
# The witness of the line that opens the kernel's report of a lack of memory.
INVOKER = "invoker"


class Sign(Struct, frozen=True):
    kind: Kind
    # The line, cut down to the part that shows it.
    quote: str
    # Who tells of it. One crash has several witnesses, and each tells once.
    witness: str = ""
    pid: int | None = None


def _pattern(text: str) -> re.Pattern[str]:
    """A space may be missing, because a terminal that breaks a line there drops it."""
    return re.compile(text.replace("AGENT", _WHOLE_NAME).replace(" ", " ?"))


# The names of files and containers may go on after it.
AGENT = re.compile(VBAR_AGENT_SPELLINGS)
_NAMED = _pattern("AGENT")
_PID = r"(?P<pid>[0-9]{1,9})"
_FAULT = "(?:segfault at|general protection)"
_TRAP = "trap (?:invalid opcode|divide error|int3|stack segment)"
_UNIT = r"AGENT\.service: "
_UNIT_EXIT = rf"{_UNIT}(?:Main|Control) process exited, code=\w{{1,9}}, status="
# Only these words may come between the name and its end, so that another container's end is never taken.
_THEN = (
    r"(?<![,\w])AGENT(?![\[\]])(?i:\W|container|process|was|has|reason|exited|terminated|with|error){1,24}"
)
_CODE = r"(?i:exit(?:ed)?[\s_]?(?:with )?(?:code|status))\W{0,3}"
_IN_A_REPORT = r"Kill process \d{1,9} \(AGENT|Comm: AGENT"
# Every choice starts with a plain character, and only then looks behind itself or opens a group. That lets
# `re` skip to those characters, which is several times faster than trying each choice at each place.
_OOM_STEP = _pattern(
    # Whoever invoked the killer, it may have chosen the vBAR agent, whose threads have names of their own.
    rf"invoked(?<=[^\"'|]invoked) oom-killer(?P<invoker>)|{_IN_A_REPORT}"
    r"|Killed process \d{1,9},? (?:UID \d{1,9}, )?\([^)]{1,64}\)(?P<victim>)"
    # These are what is left of a report that has lost its first line, unless a command quotes them.
    r"|memory(?<![\"'|]memory)(?:\+swap)?: usage \d{1,20}kB, limit|Memory(?<![\"'|]Memory) cgroup stats for"
    r"|Tasks(?<![\"'|]Tasks) state \(memory|\[(?<![\"'|]\[) pid \] uid tgid"
    r"|oom(?<![\"'|]oom)-kill:constraint="
)
_PLAIN_VICTIM = re.compile(r"Killed process [0-9]{1,9} \([\w.:/-]{1,64}\)")

_BY_PID = (
    # Not "Kill process" or "invoked oom-killer", which may name another process than the one that dies.
    (Kind.OOM_KILL, _pattern(rf"(?:Killed|reaped) process {_PID},? (?:UID \d{{1,9}}, )?\(AGENT")),
    (Kind.OOM_KILL, _pattern(rf"(?:victim process: |,task=)AGENT, pid[:=] {_PID}")),
    (Kind.SEGFAULT, _pattern(rf"AGENT\[{_PID}\]:? {_FAULT}")),
    (Kind.OTHER_CRASH, _pattern(rf"AGENT\[{_PID}\]:? {_TRAP}")),
    # The kernel names the thread, which may have a name of its own.
    (Kind.SEGFAULT, _pattern(rf"\[{_PID}\]:? {_FAULT}[^\[]{{0,150}}in AGENT")),
    (Kind.OTHER_CRASH, _pattern(rf"\[{_PID}\]:? {_TRAP}[^\[]{{0,150}}in AGENT")),
)
# The first that matches decides. Exit codes 0 and 143, and SIGTERM, are those of an orderly stop.
_BY_WORDS = (
    (Kind.OOM_KILL, "pod", _pattern(r"Container \S{0,99}AGENT ended with exit code \w{1,9} \(OOMKilled")),
    (Kind.SEGFAULT, "pod", _pattern(r"Container \S{0,99}AGENT ended with exit code 139")),
    (Kind.OTHER_CRASH, "pod", _pattern(r"Container \S{0,99}AGENT ended with exit code (?!143)[1-9]")),
    (Kind.SEGFAULT, "exit", _pattern(rf"{_UNIT_EXIT}(?:139|11/SEGV)")),
    (Kind.OTHER_CRASH, "exit", _pattern(rf"{_UNIT_EXIT}(?!143|15/TERM)[1-9]")),
    (Kind.OOM_KILL, "result", _pattern(rf"{_UNIT}Failed with result 'oom-kill'")),
    (Kind.OTHER_CRASH, "result", _pattern(rf"{_UNIT}Failed with result '(?:core-dump|timeout|watchdog)")),
    (Kind.OOM_KILL, "unit", _pattern(rf"{_UNIT}A process of this unit has been killed by the OOM killer")),
    (Kind.OTHER_CRASH, "core", _pattern(r"\(AGENT\) of user \d{1,9} (?:dumped core|terminated abnormally)")),
    (Kind.OOM_KILL, "supervisor", _pattern(rf"{_THEN}OOM(?i:-? killed)(?!\W{{1,3}}false)")),
    (Kind.SEGFAULT, "supervisor", _pattern(rf"{_THEN}{_CODE}139\b|Segmentation fault.{{0,99}}AGENT")),
    (Kind.OTHER_CRASH, "supervisor", _pattern(rf"{_THEN}{_CODE}13[2-7]\b")),
    (Kind.OTHER_CRASH, AFTERMATH, _pattern(rf"{_UNIT}(?:Failed (?:with|at|to [rs])|Start request repeated)")),
    (Kind.OTHER_CRASH, AFTERMATH, _pattern(rf"{_UNIT}Active: (?:failed|activating \(auto-restart)")),
    (Kind.OTHER_CRASH, AFTERMATH, _pattern(r"(?:Failed to start|Dependency failed for) AGENT")),
    (Kind.OTHER_CRASH, AFTERMATH, _pattern(r"restarting failed container(?:=| | spec.containers\{)AGENT")),
    (Kind.OTHER_CRASH, AFTERMATH, _pattern(r"AGENT is waiting: CrashLoopBackOff")),
    (Kind.OOM_BEGUN, "", _pattern(f"AGENT invoked oom-killer|{_IN_A_REPORT}")),
)
_BY_ANYONE = (
    (Kind.STACK_FRAME, "", _pattern("MetricsReadFromVBAR|VBARControlHelper::")),
    (Kind.DEVICE_BUSY, "", _pattern(r"/dev/(?:vfio/|accel)\d{1,9}\W{0,4}Device or resource busy")),
    (Kind.DEVICE_BUSY, "", _pattern(r"(?:TPU is|libtpu.so) already in use by")),
    (
        Kind.AGENT_UNREACHABLE,
        "",
        _pattern(r"(?i)(?:failed to connect|refused).{0,150}(?::8353\b|vbar\.sock)"),
    ),
    (Kind.AGENT_UNREACHABLE, "", _pattern(r"(?i)(?::8353\b|vbar\.sock).{0,150}refused")),
)
_BANNER = _pattern(r"(?:\*\*\*|[Rr]eceived|[Cc]aught)(?: signal)? SIG(SEGV|ABRT|ILL|BUS|FPE)|SIG(SEGV): segm")
_NAMES_VBAR = re.compile(r"(?i)vbar")
_FAILURE = re.compile(
    r"(?i)\b(?:kill(?:ed|er|ing)?|crash\w*|fail(?:ed|s|ing|ure)?|error|fatal|panic\w*|(?:seg)?faults?|traps?"
    r"|abort\w*|dumped|core.?dump\w*|died|dead|oom|oomkill\w*|out of memory|exit(?:ed|code)?|terminated"
    r"|sig(?:segv|abrt|kill|bus|ill)|signal|restart(?:ed|ing| job)|back-?off|blocked for|hung"
    r"|unhealthy|ANOM_ABEND|terminate called|bad_alloc|F\d{4}(?= \d\d:))\b"
)
_ORDERLY = _pattern(r"status=(?:0/|143|15/TERM)|AGENT ended with exit code (?:0|143) ")
# A pager may have cut the line before the name, or journald lost it. kubectl's table of pods and a state that
# was picked out with jsonpath do not say which container it was.
_NAMELESS = re.compile(
    r'ut of memory: K[^)]{0,60}$|Missed \d{1,9} kernel messages|\{"terminated":\{'
    r"|tpu-device-plugin-\w{1,9} \d/\d (?:OOMKilled|Error|CrashLoopBackOff|\w{1,30} [1-9])"
    # crictl's table counts the restarts, and does not say why.
    r"|Running vbar-control-agent [1-9]"
)
# A pasted command quotes what it searches for.
_COMMAND = re.compile(r"(?:^|[\s/|])(?:[ez]?grep|findstr|gcloud|Select-String) |Payload[\w.]{0,30}(?::\S|=~)")
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_EXITS = {"OOMKilled": Kind.OOM_KILL, "Segfault": Kind.SEGFAULT}
# How the kernel starts its commonest messages: at boot, of devices, networks and disks, and of processes.
_KERNEL_WORDS = re.compile(
    r"\s*(?:\[[ +TC\d.]{1,20}\] ?){0,3}(?:"
    r"Linux version \d|(?:Kernel c|C)ommand line: BOOT_IMAGE|BIOS-e820: |ACPI: "
    r"|systemd(?:-journald)?\[\d+\]: "
    r"|[\w-]{1,30}+ [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d[: ]|VFIO - |EXT4-fs |XFS \(|overlayfs: "
    r"|(?:device )?(?:eth\d|ens\d|veth|cni\d|cbr\d|docker\d|lxc|(?:cali|gke)[0-9a-f]{4})\w*:? "
    r"(?:link|port \d|renamed|entered|left)|IPv6: ADDRCONF|IPVS: |NET: Registered|TCP: request_sock"
    r"|audit: type=|kauditd_printk_skb|LoadPin: |oom-kill:|oom_reaper: "
    r"|(?:Memory cgroup o|O)ut of memory: Kill|\S{1,15}+ invoked oom-killer|\S{1,15}\[\d+\]: segfault at)"
)


def in_the_kernels_words(text: str, start: int = 0) -> bool:
    """Any program can stamp its lines as dmesg does, so a stamp alone does not show whose log it is."""
    return bool(_KERNEL_WORDS.match(text, start))


def may_be_in_a_report(text: str) -> bool:
    """A quick test that every line before a report's victim passes, unless it names the vBAR agent.

    No word here has a space, which a broken line could lose.
    """
    return "oom-kill" in text or "limit" in text or "stats" in text or "Tasks" in text or "tgid" in text


def plainly_names_a_victim(text: str) -> bool:
    """Whether the text is short, and `oom_steps` is sure to find a victim in it."""
    return len(text) <= LONGEST_QUOTE and bool(_PLAIN_VICTIM.search(text))


def oom_steps(text: str) -> Iterator[Sign]:
    """The lines that begin, continue or end a report of a lack of memory, whichever process they name."""
    for spaced in _lines(text):
        for step in _OOM_STEP.finditer(line := " ".join(spaced.split())):
            kind = Kind.OOM_ENDED if step.lastgroup == "victim" else Kind.OOM_BEGUN
            yield Sign(kind, _quote(line, step.start()), INVOKER if step.lastgroup == "invoker" else "")


def worth_a_look(text: str) -> bool:
    """A quick test that every sign passes, except in the vBAR agent's own log.

    A crash needs no space here, which a broken line could lose.
    """
    return (
        "vbar" in text.lower()
        or "hecksum" in text
        or "SIG" in text
        or ":8353" in text
        or "resource busy" in text
        or "already in use" in text
        or "tpu-device-plugin-" in text
        or "kernel messages" in text
        or '{"terminated":' in text
        or (")" not in text and "ut of memory: K" in text)
    )


def signs_in(entry: Entry, file_is_the_agents: bool = False) -> list[Sign]:
    if entry.notice:
        return list(_own_signs(entry))
    by_agent = bool(AGENT.search(entry.program)) if entry.program else file_is_the_agents
    if not by_agent and not worth_a_look(entry.text):
        return []
    lines = (
        " ".join(line.split())
        for line in _lines(entry.text)
        if worth_a_look(line) or (by_agent and _FAILURE.search(line))
    )
    return [sign for line in lines for sign in _line_signs(line, by_agent)]


def _line_signs(line: str, by_agent: bool) -> list[Sign]:
    def sign(kind: Kind, match: re.Match[str] | None, witness: str = "") -> Sign:
        pid = match and match.groupdict().get("pid")
        return Sign(kind, _quote(line, match.start() if match else 0), witness, int(pid) if pid else None)

    if command := _COMMAND.search(line):
        line = line[: command.start()] + _QUOTED.sub("", line[command.start() :])
    named = _NAMED.search(line)
    matches = [(kind, each) for kind, pattern in _BY_PID if named for each in pattern.finditer(line)]
    # Two patterns may match one report.
    if by_pid := {each["pid"]: sign(kind, each, "kernel") for kind, each in matches}:
        return list(by_pid.values())
    if banner := _BANNER.search(line):
        segfault = "SEGV" in banner.groups()
        if by_agent or named:
            return [sign(Kind.SEGFAULT if segfault else Kind.OTHER_CRASH, banner, "banner")]
        if segfault:
            return [sign(Kind.ANYONES_SEGFAULT, banner, "banner")]
    for kind, witness, pattern in _BY_WORDS + _BY_ANYONE if named else _BY_ANYONE:
        if match := pattern.search(line):
            return [sign(kind, match, witness)]
    if is_checksum_error(line) and (match := re.search("metrics ?data", line)):
        return [sign(Kind.CHECKSUM_ERROR, match)]
    vbar = None if command else _NAMES_VBAR.search(line)
    if ((vbar or by_agent) and _FAILURE.search(line) and not _ORDERLY.search(line)) or _NAMELESS.search(line):
        return [sign(Kind.NOT_UNDERSTOOD, vbar)]
    return []


def _own_signs(entry: Entry) -> Iterator[Sign]:
    assert entry.notice
    notice, quote = entry.notice, _quote(entry.text, 0)
    if notice.name in (alerts.UNGUARDED_COLLECTOR.name, RESTART):
        yield Sign(Kind.COLLECTOR, quote)
    elif notice.name == alerts.VBAR_AGENT_CRASHED.name:
        # The line that resolves the alert may be the first to have the reason.
        kind = _EXITS.get(notice.exit_reason, Kind.OTHER_CRASH)
        first = notice.firing and not notice.repeats and notice.total <= 1
        yield Sign(kind, quote, AFTERMATH if not first else "event" if notice.is_event else "alert")
    elif notice.name == alerts.CHECKSUM_ERROR.name and (notice.firing or notice.repeats):
        yield Sign(Kind.CHECKSUM_ERROR, quote, "" if notice.from_own_read else "hearsay")
    elif alerts.has_role(notice.name, alerts.Role.HIDES_CRASHES):
        yield Sign(Kind.NOT_UNDERSTOOD, quote)


def _lines(text: str) -> list[str]:
    if "\\" in text:
        # Serial payloads can spell out their line ends.
        text = text.replace("\\r\\n", "\n").replace("\\n", "\n")
    return text.replace("\r", "\n").split("\n")


def _quote(line: str, around: int) -> str:
    if len(line) <= LONGEST_QUOTE:
        return line
    start = max(0, min(around - LONGEST_QUOTE // 2, len(line) - LONGEST_QUOTE))
    end = start + LONGEST_QUOTE
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
