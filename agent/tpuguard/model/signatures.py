"""What the vBAR failure looks like in text."""

# The kernel keeps 15 bytes of a process's name.
VBAR_AGENT_NAME = "vbar_control_ag"
# A pattern for all its names: the process, GKE's container, and a TPU VM's unit and its description.
VBAR_AGENT_SPELLINGS = r"(?i:vbar[\s_-]?control[\s_-]?ag(?:ent)?)"
DEVICE_PLUGIN_NAMES = ("tpu-device-plug", "tpu_device_plug")
SYSTEM_NAMES = (VBAR_AGENT_NAME, *DEVICE_PLUGIN_NAMES)

CHECKSUM_ERROR = "checksum didn't match with the metrics data. Corrupt data found"
# Either half is enough, and neither has the apostrophe, which loggers escape in several ways.
CHECKSUM_MARKS = ("match with the metrics data", "corrupt data found")


def is_checksum_error(text: str) -> bool:
    lowered = text.lower()
    return any(mark in lowered for mark in CHECKSUM_MARKS)


def around_checksum_error(text: str) -> str:
    """The part of a long text that shows the error, which cutting off its end could lose."""
    lowered = text.lower()
    start = max(0, min((lowered.find(mark) for mark in CHECKSUM_MARKS if mark in lowered), default=0) - 200)
    return ("..." if start else "") + text[start : start + 400].strip()
