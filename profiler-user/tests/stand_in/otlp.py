"""An OTLP receiver that holds a request to what profiles.proto demands."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.profiles.v1development.profiles_pb2 import Profile, ProfilesDictionary
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from received import Received, require

Entry = TypeVar("Entry")


def at(table: Sequence[Entry], index: int) -> Entry:
    require(0 <= index < len(table), "an index is inside its table")
    return table[index]


def is_zero(entry: object) -> bool:
    """A collector writes empty messages and IDs of zeros where others leave them out."""
    if isinstance(entry, Message):
        return all(is_zero(value) for _, value in entry.ListFields())
    return not any(entry) if isinstance(entry, bytes) else not entry


def unique(pairs: Iterable[tuple[str, AnyValue]], strings: Sequence[str]) -> dict[str, str]:
    texts = [
        (key, it.string_value or at(strings, it.string_value_strindex) or str(it.int_value))
        for key, it in pairs
    ]
    require(len(dict(texts)) == len(texts) and "" not in dict(texts), "keys are unique")
    return dict(texts)


def attributes(indices: Iterable[int], tables: ProfilesDictionary) -> dict[str, str]:
    entries = [at(tables.attribute_table, index) for index in indices]
    strings = tables.string_table
    return unique(((at(strings, it.key_strindex), it.value) for it in entries), strings)


def of_resource(resource: Resource, strings: Sequence[str]) -> dict[str, str]:
    pairs = ((it.key or at(strings, it.key_strindex), it.value) for it in resource.attributes)
    return unique(pairs, strings)


def receive(body: bytes) -> list[Received]:
    request = ExportProfilesServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    require(request.ByteSize() == size, "every field is one of this version")
    tables = request.dictionary
    for field in ProfilesDictionary.DESCRIPTOR.fields:
        table: Any = getattr(tables, field.name)
        require(table and is_zero(table[0]), f"{field.name} begins with its zero value")
    names = []
    for location in tables.location_table:
        mapping = at(tables.mapping_table, location.mapping_index)
        attributes([*mapping.attribute_indices, *location.attribute_indices], tables)
        functions = [at(tables.function_table, it.function_index) for it in location.lines[::-1]]
        names.append(";".join(at(tables.string_table, it.name_strindex) for it in functions))
    return [
        read(profile, of_resource(owner.resource, tables.string_table), tables, names)
        for owner in request.resource_profiles
        for scope in owner.scope_profiles
        for profile in scope.profiles
    ]


def read(
    profile: Profile, resource: dict[str, str], tables: ProfilesDictionary, names: list[str]
) -> Received:
    require(len(profile.profile_id) == 16 and any(profile.profile_id), "an ID is 16 bytes")
    require(profile.sample_type.type_strindex, "a profile has a sample type")
    types = [
        f"{at(tables.string_table, it.type_strindex)}/{at(tables.string_table, it.unit_strindex)}"
        for it in (profile.sample_type, profile.period_type)
    ]
    identity = profile.profile_id.hex()
    received = Received(identity, resource, profile.time_unix_nano, types, profile.period)
    for sample in profile.samples:
        require(sample.values, "a sample has a value")
        link = at(tables.link_table, sample.link_index)
        own = attributes(sample.attribute_indices, tables)
        received.sample_labels.update(own)
        if sample.link_index:
            require((len(link.trace_id), len(link.span_id)) == (16, 8), "a link has both IDs")
            own["link"] = f"{link.trace_id.hex()}/{link.span_id.hex()}"
        received.requests.append(own)
        stack = at(tables.stack_table, sample.stack_index).location_indices
        received.stacks[";".join(at(names, it) for it in stack[::-1])] += sum(sample.values)
    return received
