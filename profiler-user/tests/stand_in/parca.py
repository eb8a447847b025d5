"""Parca's checks of a scraped profile (pkg/normalizer/validate.go). Run it on a pprof file."""

import gzip
import sys
from pathlib import Path
from typing import Any

from received import require
from schemas import decode


def check(profile: Any) -> None:
    require(profile.string_table[:1] == [""], "the first string is empty")
    for table in (profile.mapping, profile.function, profile.location):
        require([it.id for it in table] == list(range(1, len(table) + 1)), "IDs run 1, 2, 3")
    require(profile.sample_type and profile.HasField("period_type"), "types are given")
    for location in profile.location:
        require(location.mapping_id <= len(profile.mapping), "a location's mapping exists")
        for line in location.line:
            require(line.function_id <= len(profile.function), "a line's function exists")
    strings = [(it.type, it.unit) for it in (*profile.sample_type, profile.period_type)]
    strings += [(it.filename, it.build_id) for it in profile.mapping]
    strings += [(it.name, max(it.system_name, it.filename)) for it in profile.function]
    locations = range(1, len(profile.location) + 1)
    for sample in profile.sample:
        require(len(sample.value) == len(profile.sample_type), "a sample has a value a type")
        require(all(it in locations for it in sample.location_id), "a sample's locations exist")
        require(all(label.key for label in sample.label), "a label has a key")
        strings += [(label.key, label.str) for label in sample.label]
    require(max(map(max, strings)) < len(profile.string_table), "strings exist")


if __name__ == "__main__":
    scraped = decode("Profile", gzip.decompress(Path(sys.argv[1]).read_bytes()))
    check(scraped)
    print(sum(sample.value[0] for sample in scraped.sample))
