// What the workloads share. All of it is macros and raw system calls, so that a workload's
// stacks hold no frames but the ones that it declares.

#include <sys/syscall.h>
#include <time.h>

// A function that keeps its name and its own frame.
#define FRAME __attribute__((noipa))

// Put after a call, to keep it from becoming a jump.
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

#ifdef __aarch64__
#define SYSCALL(number, first, second, third)                                           \
    ({                                                                                  \
        long words_[] = {(long)(first), (long)(second), (long)(third)};                 \
        register long number_ __asm__("x8") = (number), x0_ __asm__("x0") = words_[0];  \
        register long x1_ __asm__("x1") = words_[1], x2_ __asm__("x2") = words_[2];     \
        __asm__ volatile("svc 0" : "+r"(x0_) : "r"(number_), "r"(x1_), "r"(x2_) : "memory"); \
        x0_;                                                                            \
    })
#else
#define SYSCALL(number, first, second, third)                                        \
    ({                                                                               \
        long result_ = (number);                                                     \
        __asm__ volatile("syscall"                                                   \
                         : "+a"(result_)                                             \
                         : "D"((long)(first)), "S"((long)(second)), "d"((long)(third)) \
                         : "rcx", "r11", "memory");                                  \
        result_;                                                                     \
    })
#endif

#define CPU_NS()                                                       \
    ({                                                                 \
        struct timespec now_;                                          \
        SYSCALL(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now_, 0); \
        now_.tv_sec * 1000000000L + now_.tv_nsec;                      \
    })

// Repeats a statement until this thread has used that much more CPU time.
#define FOR_CPU_MS(ms) for (long end_ = CPU_NS() + (ms) * 1000000L; CPU_NS() < end_;)

// The same for a brief statement. A stall of the machine can be charged as CPU time, but gives no
// samples, so no turn counts for more than 5 ms.
#define FOR_CPU_MS_BRIEFLY(ms)                                             \
    for (long left_ = (ms) * 1000000L, last_ = CPU_NS(), took_; left_ > 0; \
         took_ = CPU_NS() - last_, last_ += took_, left_ -= took_ < 5000000 ? took_ : 5000000)

#define SPIN(turns) for (long turn_ = 0; turn_ < (turns); turn_++) __asm__ volatile("")

#define BURN(ms) FOR_CPU_MS_BRIEFLY(ms) SPIN(100000)

#define SAY(text) SYSCALL(SYS_write, 1, text "\n", sizeof(text))

#define NUMBER(text)                                           \
    ({                                                         \
        long number_ = 0;                                      \
        for (const char *digit_ = (text); *digit_; digit_++)   \
            number_ = number_ * 10 + (*digit_ - '0');          \
        number_;                                               \
    })
