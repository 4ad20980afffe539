"""What each metric type of a GetHostMetrics reply measures."""

from tpuguard.model.samples import Quantity
from tpuguard.wire.vbar_pb2 import Metric

# In the order of real replies.
QUANTITY_OF_TYPE = {
    Metric.HBM: Quantity.HBM_BANDWIDTH_UTILIZATION_RATIO,
    Metric.ICI: Quantity.ICI_UTILIZATION_RATIO,
    Metric.SPARSECORE: Quantity.SPARSECORE_UTILIZATION_RATIO,
    Metric.TENSORCORE: Quantity.TENSORCORE_UTILIZATION_RATIO,
}
