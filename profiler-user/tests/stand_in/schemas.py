"""The messages of pprof and of Pyroscope's push API, for Google's protobuf library to decode."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is NUMBER:NAME:TYPE, and `*` marks one that repeats.
MESSAGES = {
    "Profile": "1:sample_type:*ValueType 2:sample:*Sample 3:mapping:*Mapping 4:location:*Location"
    " 5:function:*Function 6:string_table:*string 9:time_nanos:int64 10:duration_nanos:int64"
    " 11:period_type:ValueType 12:period:int64",
    "ValueType": "1:type:int64 2:unit:int64",
    "Sample": "1:location_id:*uint64 2:value:*int64 3:label:*Label",
    "Label": "1:key:int64 2:str:int64",
    "Mapping": "1:id:uint64 5:filename:int64 6:build_id:int64",
    "Location": "1:id:uint64 2:mapping_id:uint64 4:line:*Line",
    "Line": "1:function_id:uint64",
    "Function": "1:id:uint64 2:name:int64 3:system_name:int64 4:filename:int64",
    "PushRequest": "1:series:*RawProfileSeries",
    "RawProfileSeries": "1:labels:*LabelPair 2:samples:*RawSample",
    "LabelPair": "1:name:string 2:value:string",
    "RawSample": "1:raw_profile:bytes 2:ID:string",
}


def build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="stand_in.proto", syntax="proto3")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in (text.split(":") for text in fields.split()):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if kind in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = build_pool()


def decode(name: str, data: bytes) -> Any:
    """As in Go, a string that is not UTF-8 fails the whole message."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name)).FromString(data)
