"""job.py PARSE OTHERS [MS]: fixed work, in hundredths of the usual for parse and for the rest. With
MS each function is repeated for a third of that CPU time: from one process to the next, the speed
of one function can differ twofold while the others' stays."""

import json
import sys
import time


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


WORK = [(plan, int(sys.argv[2])), (parse, int(sys.argv[1])), (reply, int(sys.argv[2]))]
if len(sys.argv) > 3:
    # Nothing tells a command when the profiler has read its interpreter.
    time.sleep(0.3)
    for function, rounds in WORK:
        end = time.process_time() + int(sys.argv[3]) / 1000 / len(WORK)
        while time.process_time() < end:
            function(rounds)
else:
    for function, rounds in WORK:
        function(rounds)
