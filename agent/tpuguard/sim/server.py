"""The simulated services over real gRPC."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from tpuguard.process.errors import SetupError
from tpuguard.sim.vbar import RefusedError
from tpuguard.wire import GET_RUNTIME_METRIC, LIST_RUNTIME_METRICS
from tpuguard.wire.runtime_pb2 import Reply, Request, Supported

Method = Callable[[bytes], bytes]


class SimServer(grpc.GenericRpcHandler):
    def __init__(self, address: str, methods: Mapping[str, Method]) -> None:
        self._methods = methods
        # Every method that a client has asked for, known or not.
        self.methods_called: set[str] = set()
        self._server = grpc.server(ThreadPoolExecutor(32), [self], options=[("grpc.so_reuseport", 0)])
        try:
            port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(
                f"cannot listen on {address}. It is in use, or its path (a flag or TMPDIR) is too long."
            ) from None
        self.address = f"{address[:-1]}{port}" if address.endswith(":0") else address
        self._server.start()

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[Any, Any] | None":
        self.methods_called.add(handler_call_details.method)
        method = self._methods.get(handler_call_details.method)
        if method is None:
            return None

        def answer(request: bytes, context: grpc.ServicerContext) -> bytes:
            try:
                return method(request)
            except RefusedError as refusal:
                context.abort(grpc.StatusCode[refusal.code], str(refusal))

        return grpc.unary_unary_rpc_method_handler(answer)

    def close(self) -> None:
        self._server.stop(grace=None).wait()


def runtime_methods(replies: Mapping[str, Reply]) -> dict[str, Method]:
    def get(request: bytes) -> bytes:
        name = Request.FromString(request).name
        if name not in replies:
            raise RefusedError("NOT_FOUND", f"no metric {name}")
        return replies[name].SerializeToString()

    def supported(_: bytes) -> bytes:
        return Supported(metrics=[Supported.Metric(name=name) for name in replies]).SerializeToString()

    return {GET_RUNTIME_METRIC: get, LIST_RUNTIME_METRICS: supported}
