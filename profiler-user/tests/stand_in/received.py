"""What the stand-in makes of a profile, whichever protocol brought it."""

from collections import Counter
from dataclasses import dataclass, field


class Refusal(Exception):
    """A real back end would answer 400."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Refusal(rule)


@dataclass
class Received:
    id: str
    labels: dict[str, str]
    start_ns: int
    types: list[str]
    period: int
    # Folded, root first, with the first value of each sample.
    stacks: Counter[str] = field(default_factory=Counter)
    sample_labels: dict[str, str] = field(default_factory=dict)
    # Each sample's own labels. OTLP's link is one more.
    requests: list[dict[str, str]] = field(default_factory=list)
