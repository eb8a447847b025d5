package example;

/** Nearly all the time is in `divide`, of which the compiler records nothing once it is inlined. */
public class Neighbours {
    static long sink;

    static long divide(long value, long by) {
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        value = ~(value * 0x9e3779b97f4a7c15L) / by;
        return ~(value * 0x9e3779b97f4a7c15L) / by;
    }

    static void store(long value) {
        sink = value;
    }

    static void report(long value) {
        store(value);
    }

    static void work(long value, long by, int turns) {
        for (int turn = 0; turn < turns; turn++) report(value = divide(value, by));
    }

    public static void main(String[] arguments) {
        for (int call = 0; call < 30_000; call++) work(call, 3, 20);
        System.out.println("ready");
        while (true) work(sink, 3, 100_000);
    }
}
