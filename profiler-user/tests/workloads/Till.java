// till MODE SECONDS WHERE: a service with an idle pool, and four threads that serve requests for so
// long. In the end it prints the microseconds that they have spent in the mode's function.
//   lock        `debit` wants a lock that `refresh_rates` holds over a slow call
//   downstream  `fetch_quote` asks the port WHERE
//   disk        `save_receipt` syncs the file WHERE
//   reentrant   as `lock`, with a ReentrantLock for the monitor

import java.io.FileInputStream;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.channels.FileChannel;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

public class Till {
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static final AtomicLong plantedNs = new AtomicLong();
    static final CountDownLatch done = new CountDownLatch(4);
    static String mode, where;
    static long endNs, debits;

    static void pause_for(int ms) throws Exception {
        Thread.sleep(ms);
    }

    static void refresh_rates() throws Exception {
        if (mode.equals("lock")) {
            synchronized (monitor) {
                Thread.sleep(90);
            }
        } else {
            lock.lock();
            Thread.sleep(90);
            lock.unlock();
        }
    }

    static Void keep_rates() throws Exception {
        for (;; pause_for(3)) refresh_rates();
    }

    static void debit() {
        if (mode.equals("lock")) {
            synchronized (monitor) {
                debits++;
            }
        } else {
            lock.lock();
            lock.unlock();
        }
    }

    static void fetch_quote(Socket peer) throws Exception {
        peer.getOutputStream().write(0);
        peer.getInputStream().read();
    }

    static void save_receipt(FileChannel file) throws Exception {
        file.force(true);
    }

    static Void serve() throws Exception {
        var peer = mode.equals("downstream") ? new Socket(InetAddress.getLoopbackAddress(), Integer.parseInt(where)) : null;
        var file = mode.equals("disk") ? new FileInputStream(where).getChannel() : null;
        for (; System.nanoTime() < endNs; pause_for(15)) {
            long start = System.nanoTime();
            if (peer != null) fetch_quote(peer);
            else if (file != null) save_receipt(file);
            else debit();
            plantedNs.addAndGet(System.nanoTime() - start);
        }
        done.countDown();
        return null;
    }

    public static void main(String[] arguments) throws Exception {
        mode = arguments[0];
        where = arguments[2];
        endNs = System.nanoTime() + (long) (1e9 * Double.parseDouble(arguments[1]));
        var pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(12);
        pool.prestartAllCoreThreads();
        if (mode.equals("lock") || mode.equals("reentrant")) pool.submit(Till::keep_rates);
        for (int index = 0; index < 4; index++) pool.submit(Till::serve);
        done.await();
        System.out.println(plantedNs.get() / 1000);
        System.exit(0);
    }
}
