package example;

/** Calls C, which calls Java, which calls C. The argument is the path of bridge.c's library. */
public class Bridge {
    static native void down(int turns);

    static native void spin(int turns);

    static void up(int turns) {
        spin(turns);
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        for (int call = 0; call < 20_000; call++) down(1);
        System.out.println("ready");
        while (true) down(10_000_000);
    }
}
