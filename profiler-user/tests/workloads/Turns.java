package example;

import java.lang.ref.WeakReference;
import java.nio.file.Files;
import java.nio.file.Paths;

/** Loads, runs and unloads two classes of one size in turn, so that each takes the other's memory. */
public class Turns {
    public static class Pink implements Runnable {
        static long work(long value) {
            for (int turn = 0; turn < 200; turn++) value = value * 31 + (value >>> 7);
            return value;
        }

        public void run() {
            for (int call = 0; call < Size.CALLS; call++) Size.sink = work(Size.sink + 1);
        }
    }

    public static class Blue implements Runnable {
        static long work(long value) {
            for (int turn = 0; turn < 200; turn++) value = value * 31 + (value >>> 7);
            return value;
        }

        public void run() {
            for (int call = 0; call < Size.CALLS; call++) Size.sink = work(Size.sink + 1);
        }
    }

    public static class Size {
        public static final int CALLS = Integer.getInteger("calls");
        public static long sink;
    }

    static WeakReference<Class<?>> last;

    static class Loader extends ClassLoader {
        Runnable make(String name) throws Exception {
            byte[] bytes = Files.readAllBytes(Paths.get(Turns.class.getResource("Turns$" + name + ".class").toURI()));
            Class<?> made = defineClass(null, bytes, 0, bytes.length);
            last = new WeakReference<>(made);
            return (Runnable) made.getConstructor().newInstance();
        }
    }

    static void asPink(Runnable pink) {
        pink.run();
    }

    static void asBlue(Runnable blue) {
        blue.run();
    }

    static void unload() throws Exception {
        System.gc();
        Thread.sleep(10);
    }

    public static void main(String[] arguments) throws Exception {
        for (boolean isReady = false; ; ) {
            asPink(new Loader().make("Pink"));
            unload();
            asBlue(new Loader().make("Blue"));
            unload();
            if (!isReady && (isReady = last.get() == null)) System.out.println("ready");
        }
    }
}
