"""A stand-in for an OpenTelemetry collector: it keeps what it is sent, by either protocol."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Self

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from testkit.site.server import Request, Response, Server

_GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Point:
    """A histogram's `value` is its count."""

    service: str
    name: str
    labels: dict[str, Any]
    value: float


class Collector:
    def __init__(self, protocol: Literal["http/protobuf", "grpc"]) -> None:
        self._protocol = protocol
        self._cleanup = ExitStack()
        self._received: list[tuple[str, bytes]] = []

    def __enter__(self) -> Self:
        port = self._serve_grpc() if self._protocol == "grpc" else self._serve_http()
        self.settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self._protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
        }
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def everything(self) -> bytes:
        """As it was sent. Protobuf leaves strings readable."""
        return b"".join(body for _, body in self._received)

    def spans(self) -> list[Span]:
        return [
            Span(
                _table(group.resource.attributes)["service.name"],
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                _table(span.attributes),
            )
            for body in self._bodies("traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def points(self) -> list[Point]:
        """Oldest first."""
        return [
            Point(
                _table(group.resource.attributes)["service.name"],
                metric.name,
                _table(point.attributes),
                point.count if metric.HasField("histogram") else _chosen(point, "value"),
            )
            for body in self._bodies("metrics")
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
            for point in _chosen(metric, "data").data_points
        ]

    def _bodies(self, signal: str) -> list[bytes]:
        return [body for kind, body in self._received if kind == signal]

    def _keep(self, signal: str, body: bytes) -> bytes:
        self._received.append((signal, body))
        return b""  # A response with no field set: all was accepted.

    def _serve_http(self) -> int:
        def respond(request: Request) -> Response:
            signal = request.path.removeprefix("/v1/")
            return Response(self._keep(signal, request.body), "application/x-protobuf")

        server = Server(0, respond)
        self._cleanup.callback(server.close)
        return server.server_port

    def _serve_grpc(self) -> int:
        def handler(signal: str) -> grpc.GenericRpcHandler:
            def export(body: bytes, _: grpc.ServicerContext) -> bytes:
                return self._keep(signal, body)

            methods: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(_GRPC_SERVICES[signal], methods)

        threads = self._cleanup.enter_context(ThreadPoolExecutor(2))
        server = grpc.server(threads, [handler(signal) for signal in _GRPC_SERVICES])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._cleanup.callback(server.stop, None)
        return port


def _chosen(message: Any, oneof: str) -> Any:
    return getattr(message, message.WhichOneof(oneof))


def _table(pairs: Any) -> dict[str, Any]:
    return {pair.key: _chosen(pair.value, "value") for pair in pairs}
