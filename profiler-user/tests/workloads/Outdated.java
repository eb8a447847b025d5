package example;

/** Burns under a compiled frame whose code the JVM has thrown away. */
public class Outdated {
    static class Shape { int sides() { return 3; } }
    static class Square extends Shape { int sides() { return 4; } }

    static Shape shape = new Shape();
    static long sink;

    static void bürn𐐀(boolean stays) throws Exception {
        if (!stays) return;
        // `hopeful` was compiled for a world with one kind of shape.
        Class.forName("example.Outdated$Square");
        System.out.println("ready");
        while (true) sink++;
    }

    static void inlined(boolean stays) throws Exception {
        bürn𐐀(stays);
    }

    static int hopeful(boolean stays) throws Exception {
        inlined(stays);
        return shape.sides();
    }

    public static void main(String[] arguments) throws Exception {
        for (int call = 0; call < 30_000; call++) sink += hopeful(false);
        hopeful(true);
    }
}
