"""job.py PARSE OTHERS: fixed work, in hundredths of the usual for parse and for the rest."""

import json
import sys


def parse(rounds):
    total = 1
    for number in range(rounds * 12000):
        total = (total ^ number) * 31 % 1000003
    return total


def plan(rounds):
    for turn in range(rounds):
        sorted(((index + turn) * 2654435761 % 1000003 for index in range(1500)), key=str)


def reply(rounds):
    for _ in range(rounds):
        json.loads(json.dumps([{"id": key, "name": str(key)} for key in range(500)]))


plan(int(sys.argv[2]))
parse(int(sys.argv[1]))
reply(int(sys.argv[2]))
