"""What another program sends cannot swell us, and each stated limit holds to the unit."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.runtime import DCN, DUTY, gauge, question, transfers
from tpuguard.exporter.jobs.runtime import read_runtime
from tpuguard.exporter.jobs.table import HISTOGRAMS, RUNTIME_METRICS
from tpuguard.model.look import Layout
from tpuguard.model.samples import Quantity, ReadError, Value
from tpuguard.model.settings import Settings
from tpuguard.model.signatures import CHECKSUM_ERROR
from tpuguard.model.validation import to_samples, validate
from tpuguard.sensor.backends import libtpu_process
from tpuguard.sensor.backends.device_plugin import DevicePluginBackend, parse_page
from tpuguard.sensor.backends.vbar import parse_reply
from tpuguard.sim import replies
from tpuguard.sim.server import SimServer, runtime_methods
from tpuguard.sim.vbar import RefusedError
from tpuguard.wire import GET_HOST_METRICS, GET_RUNTIME_METRIC, channel

FOUR = Layout(4, 4)
# A process of its own, because protobuf's and gRPC's memory shows only in the kernel's count.
MEASURE = """
import contextlib, re, sys
from tpuguard.exporter.jobs.points import Scope
from tpuguard.exporter.jobs.runtime import Question, read_runtime
from tpuguard.model.look import Layout
from tpuguard.model.samples import ReadError
from tpuguard.sensor.backends.device_plugin import parse_page
from tpuguard.sensor.backends.vbar import parse_reply
def ask(addresses): return Question(tuple(addresses), (Scope(Layout(1, 1), (0,)),))
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
read_runtime(ask([sys.argv[2]]), histograms=False, timeout=10)
data, before = sys.stdin.buffer.read(), peak()
with contextlib.suppress(ReadError):
    eval(sys.argv[1])
print(peak() - before)
"""


@pytest.fixture
def growth_mib(root):
    def measure(expression, data=b""):
        command = [sys.executable, "-c", MEASURE, expression, f"unix://{root}/closed"]
        return float(subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout)

    return measure


@pytest.fixture
def serve(root):
    with contextlib.ExitStack() as stack:
        servers = []

        def start(methods):
            servers.append(SimServer(f"unix://{root}/{len(servers)}", methods))
            stack.callback(servers[-1].close)
            return servers[-1].address

        yield start


def field(number, content=b""):
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def points(content, count=1):
    return field(1, field(3, content) * count)


def attribute_list(content):
    return field(1, field(2, field(6, content)))


def outcome(read, *arguments):
    try:
        read(*arguments)
    except ReadError as error:
        return error.outcome
    return "ok"


SWELLING = {
    "empty points": (points(b"", 500_000), 1),
    "fewer empty points": (points(b"", 100_000), 1),
    "attributes": (points(attribute_list(field(1) * 100_000)), 1),
    "nested attributes": (points(attribute_list(attribute_list(field(1) * 100_000))), 1),
    "bucket counts": (points(field(5, field(7, bytes(200_000)))), 1),
    "many ports": (points(attribute_list(field(1) * 15), 250), 64),
    "many ports with long text": (points(field(1, field(1, b"x" * 200_000))), 64),
}


@pytest.mark.parametrize(("reply", "ports"), SWELLING.values(), ids=SWELLING)
@pytest.mark.slow
def test_a_job_cannot_swell_us(serve, growth_mib, reply, ports):
    addresses = [serve({GET_RUNTIME_METRIC: lambda _: reply})] * ports
    assert growth_mib(f"read_runtime(ask({addresses}), histograms=True, timeout=30)") < 16


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_huge_reply_is_refused_before_it_is_held_or_inflated(root, growth_mib, compression):
    huge, address = bytes(64 << 20), f"unix://{root}/huge"
    _, service, method = GET_RUNTIME_METRIC.split("/")
    answers = iter([huge])
    methods = {method: grpc.unary_unary_rpc_method_handler(lambda *_: next(answers, b""))}
    handlers = [grpc.method_handlers_generic_handler(service, methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers, compression=compression)
    server.add_insecure_port(address)
    server.start()
    try:
        assert growth_mib(f"read_runtime(ask([{address!r}]), histograms=False, timeout=30)") < 16
        assert next(answers, None) is None
    finally:
        server.stop(None).wait()


def test_the_vbar_agent_cannot_swell_us(growth_mib):
    reply = field(1, field(2, b"\x08\x01") + field(4, field(2) * 520_000))
    assert growth_mib("parse_reply(data)", reply) < 3


@pytest.mark.parametrize(
    "page",
    [
        "# TYPE a gauge\n" + "a 1\n" * 250_000,
        "duty_cycle_node{" + ",".join(f'a{n}=""' for n in range(90_000)) + "} 1\n",
        "".join(f'duty_cycle_node{{accelerator_id="{n}"}} 1\n' for n in range(24_000)),
    ],
    ids=["other series", "labels", "chips"],
)
def test_the_device_plugin_cannot_swell_us(growth_mib, page):
    assert growth_mib("parse_page(data.decode())", page.encode()) < 4
    assert outcome(parse_page, page) == "invalid"


@pytest.mark.parametrize(("links", "expected"), [(16, "ok"), (17, "invalid"), (64, "invalid")])
def test_links_are_counted_for_each_chip(links, expected):
    reply = replies.host_metrics(4)
    for chip in reply.chips:
        chip.health.ClearField("links")
    for number in range(links):
        reply.chips[1].health.links.add(port=f"{number:064}")
    assert outcome(lambda: validate(parse_reply(reply.SerializeToString()), FOUR, ())) == expected


def test_the_largest_host_fits():
    reply = replies.host_metrics(16)
    for chip in reply.chips:
        chip.health.ClearField("links")
        for number in range(16):
            chip.health.links.add(port=f"{number:064}", score=10)
    assert len(validate(parse_reply(reply.SerializeToString()), Layout(16, 16), ())[0]) == 16 * 21


@pytest.mark.parametrize(("chips", "expected"), [(64, "ok"), (65, "invalid")])
def test_chips_are_bounded_where_the_host_shows_none(chips, expected):
    values = [Value(Quantity.DUTY_CYCLE_RATIO, n, chips, 0.5) for n in range(chips)]
    assert outcome(to_samples, values, Layout(0, 0)) == expected


@pytest.mark.parametrize(("size", "expected"), [(32 << 10, "ok"), ((32 << 10) + 1, "invalid")])
def test_the_size_of_a_vbar_reply(size, expected):
    reply = replies.host_metrics(4).SerializeToString()
    padded = reply + field(15, bytes(size - len(reply) - 4))
    assert (len(padded), outcome(parse_reply, padded)) == (size, expected)


@given(st.binary(max_size=40))
def test_any_bytes_are_a_reading_or_invalid(data):
    assert outcome(parse_reply, field(1, data)) in ("ok", "invalid")


def histogram(sizes, buckets):
    reply = transfers(*[[1]] * sizes, growth=1.1)
    for number, point in enumerate(reply.family.points):
        point.attribute.value.list.attributes[0].value.text = str(number)
        point.distribution.buckets.exponential.buckets = buckets
        point.distribution.counts.extend([0] * (buckets + 1))
    return reply


def read_with(serve, *ports):
    duty = {DUTY: gauge([(n, 50) for n in range(4)])}
    addresses = [serve(runtime_methods(duty | port)) for port in ports]
    report = read_runtime(question(addresses), histograms=True, timeout=10)
    assert len(report.samples) == 4
    return tuple(each for group in report.histograms.values() for each in group)


@pytest.mark.parametrize(("sizes", "buckets", "kept"), [(32, 200, 32), (33, 200, 0), (32, 201, 0)])
def test_the_size_of_a_histogram(serve, sizes, buckets, kept):
    assert len(read_with(serve, {DCN: histogram(sizes, buckets)})) == kept


@pytest.mark.parametrize("sizes", [600, 5000], ids=["too many points", "too many bytes"])
def test_a_histogram_past_a_limit_on_one_port_is_absent_and_takes_nothing_else(serve, sizes):
    assert read_with(serve, {DCN: histogram(1, 200)}, {DCN: histogram(sizes, 200)}) == ()


def test_all_histograms_together_are_bounded(serve):
    found = read_with(
        serve, {name: histogram(32, 200) for name, kind in RUNTIME_METRICS.items() if kind in HISTOGRAMS}
    )
    assert 0 < sum(len(each.counts) for each in found) <= 16_384


def test_a_list_inside_an_attribute_is_not_made_a_label(serve):
    reply = transfers([1])
    reply.family.points[0].attribute.value.list.attributes[0].value.list.attributes.add(key="inner")
    assert [each.labels for each in read_with(serve, {DCN: reply})] == [(("size", ""),)]


def test_a_slow_port_has_one_deadline_for_all_its_metrics(serve):
    address = serve({GET_RUNTIME_METRIC: lambda _: time.sleep(0.1) or b""})
    assert "DEADLINE_EXCEEDED" in read_runtime(question([address]), histograms=True, timeout=0.5).problem


def refusal(serve, text):
    def refuse(_request):
        raise RefusedError("INTERNAL", text)

    address = serve({GET_HOST_METRICS: refuse})
    with channel.open_channel(address) as connection, pytest.raises(ReadError) as caught:
        channel.call(connection, GET_HOST_METRICS, b"", 10)
    return caught.value


@pytest.mark.parametrize("padding", [10_000, 21_000, 250_000])
def test_the_checksum_error_is_found_in_a_long_error(serve, padding):
    for text in ("x" * padding + CHECKSUM_ERROR, CHECKSUM_ERROR + "x" * padding):
        error = refusal(serve, text)
        assert (error.outcome, CHECKSUM_ERROR in str(error)) == ("checksum", True)
        assert len(str(error)) <= 500
        assert error.__context__ is None


def test_an_error_too_long_to_receive_says_so(serve):
    error = refusal(serve, "x" * 300_000)
    assert (error.outcome, "may have been the checksum error" in str(error)) == ("error", True)


@pytest.fixture
def ask_child(tmp_path, monkeypatch):
    """Asks a script that prints what the SDK's process might."""

    def ask(log, answer):
        (tmp_path / "output").write_text(f"{log}\ntpuguard-reply {answer}\n")
        (tmp_path / "child.py").write_text(f"input(); print(open({str(tmp_path / 'output')!r}).read())")
        monkeypatch.setattr(libtpu_process, "CHILD", tmp_path / "child.py")
        child = libtpu_process.SdkProcess(1)
        try:
            return outcome(child.ask, libtpu_process.NOWHERE, "hbm_util", 30)
        finally:
            child.kill()

    return ask


def test_the_sdks_rows_are_bounded(ask_child):
    assert ask_child("", json.dumps(["1.00"] * 1024)) == "ok"
    for answer in (json.dumps(["1"] * 1025), json.dumps(["1" * 40_000]), "[[]]", "[" * 5000, "{"):
        assert ask_child("", answer) == "invalid"


def test_the_checksum_error_is_found_in_a_flood_from_the_sdk(ask_child):
    assert ask_child(CHECKSUM_ERROR + "x" * (2 << 20), "[]") == "checksum"
    assert ask_child(CHECKSUM_ERROR, json.dumps(["1"] * 1025)) == "checksum"


def read_plugin(*pieces, pause=0.0):
    """The outcome of reading a server that sends these pieces, and how many requests it got."""
    requests = []

    def answer():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    requests.append(client.recv(4096))
                    for piece in pieces:
                        client.sendall(piece)
                        time.sleep(pause)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/metrics"
        result = outcome(DevicePluginBackend(Settings(plugin_url=url, interval=1)).read)
        server.shutdown(socket.SHUT_RDWR)
    return result, len(requests)


OK, PAGE = b"HTTP/1.1 200 OK\r\n", b"\r\n" + replies.plugin_page(4).encode()


def test_the_plugins_headers_count_towards_the_limits():
    assert read_plugin(OK, PAGE) == ("ok", 1)
    assert read_plugin(OK, *[b"a: " + b"x" * 60_000 + b"\r\n"] * 90, PAGE) == ("invalid", 1)
    assert read_plugin(OK, *[b"a: b\r\n"] * 8, PAGE, pause=0.2) == ("timeout", 1)


def test_a_page_shorter_than_its_stated_length_is_invalid():
    assert read_plugin(OK, b"content-length: 99999999999\r\n", PAGE) == ("invalid", 1)


def test_a_redirect_is_not_followed():
    assert read_plugin(b"HTTP/1.1 302 Found\r\nlocation: /other\r\n\r\n") == ("error", 1)
