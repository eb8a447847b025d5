package example;

/** Makes garbage, so that young collections never pause for long. */
public class Litter {
    static Object last;

    static void drop() {
        for (int turn = 0; turn < 100; turn++) last = new long[16];
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        while (true) drop();
    }
}
