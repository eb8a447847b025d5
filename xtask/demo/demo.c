// What `cargo xtask run` profiles: a few seconds of work that makes a varied flame graph, with
// recursion, calls through libc and time in the kernel.

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FRAME static __attribute__((noipa))

enum { ORDERS = 20000, LINE = 32, QUEENS = 10, PIXELS = 160 };

static char lines[ORDERS][LINE];
static double prices[ORDERS];

FRAME void format_orders(void) {
    for (int order = 0; order < ORDERS; order++)
        snprintf(lines[order], LINE, "order %d: %.2f", order, rand() / 1e5);
}

FRAME void parse_orders(void) {
    for (int order = 0; order < ORDERS; order++)
        prices[order] = strtod(strchr(lines[order], ':') + 1, NULL);
}

FRAME int compare_prices(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

FRAME double median_price(void) {
    qsort(prices, ORDERS, sizeof *prices, compare_prices);
    return prices[ORDERS / 2];
}

FRAME double process_orders(void) {
    format_orders();
    parse_orders();
    return median_price();
}

// The masks hold the columns of this row that earlier queens attack.
FRAME int place_queens(int row, int straight, int left, int right) {
    int solutions = row == QUEENS;
    for (int column = 1; row < QUEENS && column < 1 << QUEENS; column <<= 1)
        if (!((straight | left | right) & column))
            solutions += place_queens(row + 1, straight | column, (left | column) << 1,
                                      (right | column) >> 1);
    return solutions;
}

static inline int escape_time(double real, double imaginary) {
    int steps = 0;
    for (double x = 0, y = 0; steps < 255 && x * x + y * y < 4; steps++) {
        double next = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next;
    }
    return steps;
}

FRAME int render_fractal(void) {
    int brightness = 0;
    for (int row = 0; row < PIXELS; row++)
        for (int column = 0; column < PIXELS; column++)
            brightness += escape_time(3.0 * column / PIXELS - 2, 3.0 * row / PIXELS - 1.5);
    return brightness;
}

FRAME long gather_entropy(void) {
    char key[4096];
    long bytes = 0;
    int source = open("/dev/urandom", O_RDONLY);
    for (int block = 0; block < 400; block++)
        bytes += read(source, key, sizeof key);
    close(source);
    return bytes;
}

int main(void) {
    while (clock() < 3 * CLOCKS_PER_SEC) {
        process_orders();
        place_queens(0, 0, 0, 0);
        render_fractal();
        gather_entropy();
    }
    return 0;
}
