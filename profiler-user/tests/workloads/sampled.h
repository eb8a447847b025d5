// Burns for a time as a sampling clock sees it. That is not what the kernel charges: the clock runs
// on while a hypervisor takes the CPU away, and then ticks once, however many ticks it has missed.

#include <err.h>
#include <linux/perf_event.h>
#include <unistd.h>

#include "workload.h"

static long task_clock, period_ns, sampled_ns;

static void start_clock(long hertz) {
    // It counts this thread's time on a CPU, with what was stolen.
    struct perf_event_attr counter = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof counter, .config = PERF_COUNT_SW_TASK_CLOCK};
    task_clock = syscall(SYS_perf_event_open, &counter, 0, -1, -1, 0);
    if (task_clock < 0)
        err(1, "cannot open the task clock");
    period_ns = 1000000000 / hertz;
}

#define TASK_NS()                                              \
    ({                                                         \
        long count_;                                           \
        SYSCALL(SYS_read, task_clock, &count_, sizeof count_); \
        count_;                                                \
    })

// A step is well under a period, so one that takes longer was held up, and holds one sample.
#define BURN_SAMPLED(ms)                                                                 \
    for (long end_ = sampled_ns + (ms) * 1000000L, then_ = TASK_NS(); sampled_ns < end_;) { \
        SPIN(period_ns / 5);                                                             \
        long step_ = TASK_NS() - then_;                                                  \
        then_ += step_;                                                                  \
        sampled_ns += step_ < period_ns ? step_ : period_ns;                             \
    }
