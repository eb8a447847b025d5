// mangled-cpp MS: burns in main > shapes::Box<int>::fill > shapes::Circle::area.

#include "workload.h"

namespace shapes {

struct Circle {
    FRAME void area(long ms) const { BURN(ms); }
};

template <typename Item> struct Box {
    FRAME void fill(Item ms) {
        Circle().area(ms);
        KEEP_FRAME();
    }
};

} // namespace shapes

int main(int, char **argv) {
    shapes::Box<int>().fill(NUMBER(argv[1]));
    return 0;
}
