// A library for loader.c: burns in plugin_run > plugin_work.

#include "workload.h"

static FRAME void plugin_work(long ms) {
    BURN(ms);
}

FRAME void plugin_run(long ms) {
    plugin_work(ms);
    KEEP_FRAME();
}
