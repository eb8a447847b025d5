package com.shop;

import java.lang.management.ManagementFactory;

/** Cart SECONDS: prices carts for that CPU time. */
public class Cart {
    static volatile long sink;

    static long price_cart(int count) {
        long total = 0;
        for (int item = 0; item < count; item++) total = (total * 31 + item) % 1000003; // hot
        return total;
    }

    public static void main(String[] arguments) {
        var threads = ManagementFactory.getThreadMXBean();
        double end = threads.getCurrentThreadCpuTime() + 1e9 * Double.parseDouble(arguments[0]);
        while (threads.getCurrentThreadCpuTime() < end) {
            sink = price_cart(2_000_000);
        }
    }
}
