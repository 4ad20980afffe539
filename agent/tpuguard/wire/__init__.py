"""The two gRPC services that we call. `make proto` regenerates the `_pb2` files."""

VBAR_SERVICE = "libtpu.tpunetd.VBARControl"
GET_HOST_METRICS = f"/{VBAR_SERVICE}/GetHostMetrics"
GET_RUNTIME_METRIC = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
