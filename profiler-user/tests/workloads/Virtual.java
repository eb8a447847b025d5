package example;

/**
 * Virtual threads that yield on their way down to `burn`, so that their callers are on the heap.
 * From "ready" until a line has been read, they only yield.
 * With the property "blocks", one thread waits there for input, and holds its carrier.
 */
public class Virtual {
    static final boolean BLOCKS = Boolean.getBoolean("blocks");
    static final int PINKS = 120, BLUES = 7;
    static volatile int burns = 1, turns = 10;
    static long sink;
    static Object garbage;

    static void burn() {
        for (int turn = turns; turn > 0; turn--) sink = sink * 31 + (sink >>> 7);
        garbage = new byte[turns / 10];
    }

    static void block() throws Exception {
        System.out.println("ready");
        System.in.read();
    }

    static void pink(int depth) throws Exception {
        if (depth % 40 == 1) Thread.yield();
        if (depth > 1) pink(depth - 1);
        else if (BLOCKS) block();
        else for (int call = burns; call > 0; call--) burn();
    }

    static void blue(int depth) {
        if (depth % 3 == 1) Thread.yield();
        if (depth > 1) blue(depth - 1);
        else for (int call = burns; call > 0; call--) burn();
    }

    static class Task implements Runnable {
        volatile int rounds;

        Task(int first) { rounds = first; }

        public void run() {
            try {
                for (; ; rounds++) if (rounds % 2 == 0) pink(PINKS); else blue(BLUES);
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        Task first = new Task(0);
        Task[] tasks = {first, new Task(1), new Task(0), new Task(1)};
        for (int index = 0; index < (BLOCKS ? 1 : tasks.length); index++) {
            // So that older JDKs compile it too.
            Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, tasks[index]);
        }
        while (first.rounds < Integer.getInteger("warmup", 1)) Thread.sleep(20);
        burns = 0;
        System.out.println("ready");
        System.in.read();
        turns = 300_000;
        burns = 1;
        Thread.sleep(Long.MAX_VALUE);
    }
}
