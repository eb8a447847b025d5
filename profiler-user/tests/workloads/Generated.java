package example;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.function.Supplier;

/**
 * Burns under a lambda, a proxy and a reflective call. The property "others" says how many of each
 * kind it makes first, which moves the numbers that the JVM gives to their classes.
 */
public class Generated {
    static long sink;

    public static void burn(long turns) {
        while (turns-- > 0) sink = sink * 31 + 7;
    }

    static Runnable proxy(ClassLoader loader, Method target, long[] turns) {
        Class<?>[] kinds = {Runnable.class};
        return (Runnable) Proxy.newProxyInstance(loader, kinds, (self, method, none) -> target.invoke(null, turns[0]));
    }

    public static void main(String[] arguments) throws Exception {
        for (int other = Integer.getInteger("others"); other > 0; other--) {
            Supplier<Method> unused = () -> null;
            Method sign = Long.class.getMethod("signum", long.class);
            Runnable decoy = proxy(new ClassLoader() {}, sign, new long[1]);
            for (int call = 0; call < 200; call++) decoy.run();
        }
        long[] turns = {0};
        Runnable proxied = proxy(Generated.class.getClassLoader(), Generated.class.getMethod("burn", long.class), turns);
        Runnable lambda = () -> proxied.run();
        // Reflection generates its class only after some calls.
        for (int call = 0; call < 200; call++) lambda.run();
        turns[0] = Long.MAX_VALUE;
        System.out.println("ready");
        lambda.run();
    }
}
