"""Pyroscope's push API at its default limits (pkg/validation and pkg/distributor)."""

import gzip
import re
import time
import uuid
from pathlib import Path

import parca
from received import Received, require
from schemas import decode

# The rate limiter's burst, which is lower than the limit on a profile's size.
MAX_BYTES = 2 << 20
MAX_SAMPLES = 16_000
MAX_FRAMES = 1000


def check_labels(pairs: list[tuple[str, str]]) -> dict[str, str]:
    labels = dict(pairs)
    require(len(labels) == len(pairs) <= 30, "at most 30 labels, each once")
    require(labels.get("__name__") and labels.get("service_name"), "a series has both names")
    for name, value in pairs:
        require(re.fullmatch(r"[a-zA-Z_][\w.]{0,1023}", name, re.ASCII), f"a label's name: {name}")
        require(len(value.encode()) <= 2048, "a label's value is at most 2,048 bytes")
    return labels


def receive(body: bytes, folder: Path) -> list[Received]:
    """Leaves each profile in `folder`, for `go tool pprof`."""
    request = decode("PushRequest", body)
    require(request.series, "no profiles received")
    received = []
    for series in request.series:
        labels = check_labels([(label.name, label.value) for label in series.labels])
        for sample in series.samples:
            received.append(read(str(uuid.UUID(sample.ID)), labels, sample.raw_profile))
            (folder / f"{sample.ID}.pb.gz").write_bytes(sample.raw_profile)
    return received


def read(identity: str, labels: dict[str, str], packed: bytes) -> Received:
    data = gzip.decompress(packed)
    profile = decode("Profile", data)
    parca.check(profile)
    require(len(data) <= MAX_BYTES and len(profile.sample) <= MAX_SAMPLES, "a profile's size")
    require(-600 < time.time() - profile.time_nanos / 1e9 < 3600, "outside of ingestion window")
    strings = list(profile.string_table)
    types = [f"{strings[it.type]}/{strings[it.unit]}" for it in profile.sample_type]
    require("-" not in "".join(types), "a sample type has no -")
    names = [
        ";".join(strings[profile.function[it.function_id - 1].name] for it in location.line[::-1])
        for location in profile.location
    ]
    received = Received(identity, dict(labels), profile.time_nanos, types, profile.period)
    for sample in profile.sample:
        require(len(sample.location_id) <= MAX_FRAMES, "a deeper stack would be cut")
        received.stacks[";".join(names[it - 1] for it in sample.location_id[::-1])] += sample.value[
            0
        ]
        own = [(strings[it.key], strings[it.str]) for it in sample.label]
        # The labels of samples become those of series, all but one.
        check_labels([*labels.items(), *(pair for pair in own if pair[0] != "span_id")])
        received.requests.append(dict(own))
    return received
