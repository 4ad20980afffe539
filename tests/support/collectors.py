"""Other collectors, on a simulated host."""

SDK = "/opt/my env/site-packages/libtpu/sdk.so"


def dress(process, command, maps="", address="", pod_name=""):
    (process.folder / "cmdline").write_text("\0".join([*command, "--token=s3cret", ""]))
    (process.folder / "maps").write_text(f"7f00-7f01 r-xp 00000000 08:01 42   {maps}\n")
    (process.folder / "environ").write_text(f"KEY=s3cret\0VBAR_CONTROL_SERVICE_URL={address}\0")
    if pod_name:
        (process.folder / "cgroup").write_text(f"0::/poduid-{pod_name}/c0{pod_name}")
    return process


def script(rig, **details):
    return dress(rig.host.spawn("python3"), ["python3", "poll.py"], SDK, **details)
