// A Ruby extension that calls its block from under the C library. It needs no headers of Ruby's.

#include <stdlib.h>

typedef unsigned long Value;
Value rb_yield(Value);
void rb_define_global_function(const char *, Value (*)(Value), int);

static int compare(const void *one, const void *other) {
    return rb_yield(0) == 1 && one < other;
}

static Value through_c(Value self) {
    int pair[2] = {0, 0};
    qsort(pair, 2, sizeof *pair, compare);
    return self;
}

void Init_crossing(void) { rb_define_global_function("through_c", through_c, 0); }
