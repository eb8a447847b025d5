// Seep ROUNDS: in each round, small makes 1,000 bytes in little objects, and now and then large makes one
// of 20,000 to 60,000 bytes, for 2,000 a round. It says "ready", waits for a line, works, says "done", and waits.
public class Seep {
    static volatile Object last;

    static void small() {
        for (int turn = 0; turn < 5; turn++) {
            last = new long[23];
        }
    }

    static void large(int bytes) {
        last = new byte[bytes];
    }

    public static void main(String[] arguments) throws Exception {
        java.util.Random random = new java.util.Random(1);
        System.out.println("ready");
        System.in.read();
        for (int round = Integer.parseInt(arguments[0]); round > 0; round--) {
            small();
            if (random.nextInt(20) == 0) {
                large(20_000 + random.nextInt(40_000));
            }
            if (round % 1000 == 0) {
                Thread.sleep(1);
            }
        }
        System.out.println("done");
        System.in.read();
    }
}
