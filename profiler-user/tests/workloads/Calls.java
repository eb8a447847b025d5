package example;

/** Does little but call, so that most samples fall in prologues, epilogues, stubs and adapters. */
public class Calls {
    interface Step { int take(int value); }

    static class One implements Step { public int take(int value) { return leaf(value) + 1; } }
    static class Two implements Step { public int take(int value) { return leaf(value) + 2; } }
    static class Three implements Step { public int take(int value) { return leaf(value) + 3; } }

    static final Step[] STEPS = {new One(), new Two(), new Three()};
    static final int[] FROM = new int[64], TO = new int[64];
    static int sink;

    static int leaf(int value) {
        System.arraycopy(FROM, 0, TO, 0, value & 63);
        return value;
    }

    static void round() {
        for (Step step : STEPS) sink = step.take(sink);
    }

    static void rounds() {
        for (int turn = 0; turn < 20; turn++) round();
    }

    public static void main(String[] arguments) {
        for (int call = 0; call < 20_000; call++) rounds();
        System.out.println("ready");
        while (true) rounds();
    }
}
