// Seep ROUNDS: in each round, small makes 1,000 bytes and large 3,000. It says "ready", waits for a
// line, works, says "done", and waits.
public class Seep {
    static volatile Object last;

    static void small() {
        last = new long[123];
    }

    static void large() {
        last = new byte[2984];
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        for (int round = Integer.parseInt(arguments[0]); round > 0; round--) {
            small();
            large();
            if (round % 200 == 0) {
                Thread.sleep(1);
            }
        }
        System.out.println("done");
        System.in.read();
    }
}
