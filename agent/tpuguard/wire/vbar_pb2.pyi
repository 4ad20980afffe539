from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HostMetrics(_message.Message):
    __slots__ = ("chips",)
    CHIPS_FIELD_NUMBER: _ClassVar[int]
    chips: _containers.RepeatedCompositeFieldContainer[Chip]
    def __init__(self, chips: _Optional[_Iterable[_Union[Chip, _Mapping]]] = ...) -> None: ...

class Chip(_message.Message):
    __slots__ = ("time", "metrics", "identifier", "health")
    TIME_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    IDENTIFIER_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    time: _timestamp_pb2.Timestamp
    metrics: _containers.RepeatedCompositeFieldContainer[Metric]
    identifier: bytes
    health: Health
    def __init__(self, time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., metrics: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., identifier: _Optional[bytes] = ..., health: _Optional[_Union[Health, _Mapping]] = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("type", "utilization", "usage", "duty_cycle")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNSPECIFIED: _ClassVar[Metric.Type]
        TENSORCORE: _ClassVar[Metric.Type]
        HBM: _ClassVar[Metric.Type]
        ICI: _ClassVar[Metric.Type]
        SPARSECORE: _ClassVar[Metric.Type]
    UNSPECIFIED: Metric.Type
    TENSORCORE: Metric.Type
    HBM: Metric.Type
    ICI: Metric.Type
    SPARSECORE: Metric.Type
    TYPE_FIELD_NUMBER: _ClassVar[int]
    UTILIZATION_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    DUTY_CYCLE_FIELD_NUMBER: _ClassVar[int]
    type: Metric.Type
    utilization: float
    usage: float
    duty_cycle: float
    def __init__(self, type: _Optional[_Union[Metric.Type, str]] = ..., utilization: _Optional[float] = ..., usage: _Optional[float] = ..., duty_cycle: _Optional[float] = ...) -> None: ...

class Health(_message.Message):
    __slots__ = ("throttling", "links")
    class Throttling(_message.Message):
        __slots__ = ("tray", "chip", "score")
        TRAY_FIELD_NUMBER: _ClassVar[int]
        CHIP_FIELD_NUMBER: _ClassVar[int]
        SCORE_FIELD_NUMBER: _ClassVar[int]
        tray: int
        chip: int
        score: int
        def __init__(self, tray: _Optional[int] = ..., chip: _Optional[int] = ..., score: _Optional[int] = ...) -> None: ...
    class Link(_message.Message):
        __slots__ = ("port", "score")
        PORT_FIELD_NUMBER: _ClassVar[int]
        SCORE_FIELD_NUMBER: _ClassVar[int]
        port: str
        score: int
        def __init__(self, port: _Optional[str] = ..., score: _Optional[int] = ...) -> None: ...
    THROTTLING_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    throttling: Health.Throttling
    links: _containers.RepeatedCompositeFieldContainer[Health.Link]
    def __init__(self, throttling: _Optional[_Union[Health.Throttling, _Mapping]] = ..., links: _Optional[_Iterable[_Union[Health.Link, _Mapping]]] = ...) -> None: ...
