// loader LIBRARY MS: burns MS in the library's plugin_run, then MS in main > healthy.

#include <dlfcn.h>

#include "workload.h"

FRAME void healthy(long ms) {
    BURN(ms);
}

int main(int, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library)
        return 1;
    void (*plugin_run)(long) = dlsym(library, "plugin_run");
    plugin_run(NUMBER(argv[2]));
    healthy(NUMBER(argv[2]));
    return 0;
}
