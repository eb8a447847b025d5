// stages PARSE_MS: burns that long in parse, and 50 ms in each of four other stages.

#include "workload.h"

#define STAGE(name) \
    FRAME void name(long ms) { BURN(ms); }

STAGE(receive)
STAGE(parse)
STAGE(plan)
STAGE(execute)
STAGE(reply)

int main(int, char **argv) {
    receive(50);
    parse(NUMBER(argv[1]));
    plan(50);
    execute(50);
    reply(50);
    return 0;
}
