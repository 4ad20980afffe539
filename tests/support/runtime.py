"""The replies of a job's runtime."""

from tpuguard.exporter.jobs.points import Scope
from tpuguard.exporter.jobs.runtime import Question
from tpuguard.model.look import Layout
from tpuguard.wire.runtime_pb2 import Reply

DUTY = "tpu.runtime.tensorcore.dutycycle.percent"

DCN = "megascale.dcn_transfer_latencies.microsecond.cumulative.distribution"


def question(addresses, chips=4, per_chip=1, partial=False):
    devices = chips * per_chip
    return Question(tuple(addresses), (Scope(Layout(chips, devices), tuple(range(devices))),), partial)


def facts(*points):
    reply = Reply()
    for value, labels in points:
        point = reply.family.points.add()
        point.gauge.integer = value
        for key, text in labels.items():
            point.attribute.value.list.attributes.add(key=key).value.text = text
    return reply


def counter(*values):
    reply = Reply()
    for value in values:
        reply.family.points.add().counter.integer = value
    return reply


def gauge(values):
    reply = Reply()
    for device, value in values:
        point = reply.family.points.add()
        point.attribute.key, point.attribute.value.integer, point.gauge.real = "device-id", device, value
    return reply


def transfers(*counts, growth=10):
    reply = Reply()
    for bucket_counts in counts:
        point = reply.family.points.add()
        point.attribute.value.list.attributes.add(key="buffer-size").value.text = "8MB+"
        distribution = point.distribution
        distribution.count, distribution.mean = sum(bucket_counts), 500
        distribution.counts.extend(bucket_counts)
        buckets = distribution.buckets.exponential
        buckets.buckets, buckets.growth, buckets.scale = 2, growth, 100
    return reply
