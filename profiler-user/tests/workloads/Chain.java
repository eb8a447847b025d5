package example;

/** Burns in main, outer, middle, inner. Tests look for the lines that have a comment. */
public class Chain {
    static long sink;

    static long inner(long value, long turns) {
        while (turns-- > 0) value = value * 31 + (value >>> 7); // in inner
        return value;
    }

    static long middle(long value, long turns) {
        return inner(value, turns) + 1; // in middle
    }

    static long outer(long value, long turns) {
        return middle(value, turns) + 1; // in outer
    }

    public static void main(String[] arguments) {
        for (int call = 0; call < 30_000; call++) sink = outer(sink, 20);
        System.out.println("ready");
        while (true) sink = outer(sink, 100_000); // in main
    }
}
