// stages PARSE_MS [OTHER_MS HERTZ]: burns that long in parse, and 50 ms or OTHER_MS in each of four
// other stages, as a clock of that rate sees it.

#include "sampled.h"

#define STAGE(name) \
    FRAME void name(long ms) { BURN_SAMPLED(ms); }

STAGE(receive)
STAGE(parse)
STAGE(plan)
STAGE(execute)
STAGE(reply)

int main(int argc, char **argv) {
    long other_ms = argc > 3 ? NUMBER(argv[2]) : 50;
    start_clock(argc > 3 ? NUMBER(argv[3]) : 997);
    receive(other_ms);
    parse(NUMBER(argv[1]));
    plan(other_ms);
    execute(other_ms);
    reply(other_ms);
    return 0;
}
