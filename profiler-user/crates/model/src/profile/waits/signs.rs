//! The functions that show what a wait is for.

/// What the kernel is doing for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Disk,
    Socket,
    /// Until there is work: a connection, any of many events, or a signal.
    Standby,
    Poll,
    Futex,
    Lock,
    Sleep,
    /// For a child, a pipe or a terminal.
    Input,
}

/// What a library's function is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Work,
    Lock,
    /// For another thread's word, which may be an answer or new work.
    Signal,
    Network,
    Sleep,
}

/// Parts of names. The first row that has one of a function wins.
const CALLS: [(Call, &str); 8] = [
    (
        Call::Standby,
        "accept ep_poll epoll_wait epoll_pwait sys_pause sigsuspend sigtimedwait signalfd inotify_read fuse_dev_",
    ),
    (
        Call::Disk,
        "io_schedule folio_wait wait_on_page lock_page fsync fdatasync sys_sync sync_file sync_inode jbd2 blk_ blkdev \
        submit_bio iomap_ ext4_ xfs_ xlog_ btrfs_ f2fs_ zil_ nfs_ fuse_ filemap_ generic_file_ balance_dirty swap_ \
        percpu_rwsem_wait getevents",
    ),
    (
        Call::Socket,
        "tcp_ udp_ inet_ inet6_ unix_ sk_wait sk_stream skb_ sock_ sys_recv sys_send sys_connect",
    ),
    (
        Call::Poll,
        "do_select core_sys_select sys_poll sys_ppoll do_restart_poll sys_select sys_pselect",
    ),
    (Call::Futex, "futex"),
    (Call::Sleep, "nanosleep common_nsleep"),
    (Call::Lock, "flock setlk lock_inode_wait semtimedop rwsem_down mutex_lock"),
    (Call::Input, "do_wait kernel_wait pipe_read tty_read eventfd_read timerfd_read"),
];

/// The same, with `|` between them.
const PURPOSES: [(Purpose, &str); 5] = [
    (
        Purpose::Work,
        "ThreadPoolExecutor.getTask|ForkJoinPool.awaitWork|BlockingQueue.take|BlockingQueue.poll\
        |SynchronousQueue.take|SynchronousQueue.poll|TransferQueue.take|TaskQueue.take|TaskQueue.poll|idleJobPoll\
        |ReferenceQueue.remove|SelectorImpl.select|ServerSocket.accept|ChannelImpl.accept\
        |get (queue.py)|get (queues.py)|serve_forever|accept (socket.py)|sock_accept|_run_once (base_events.py)\
        |handle_one_request|wait (sync.py)|sleep (arbiter.py)|wait_for_signals|wait (connection.py)|(gthread.py)\
        |Queue#pop|Server#accept|ThreadPool#spawn_thread|Puma::Server#handle_servers|Puma::Reactor#select_loop\
        |Listener).Accept|net/http.(*Server).Serve|runtime.block|park_condvar|runtime::blocking::pool|mpsc::Receiver",
    ),
    (
        Purpose::Network,
        "(streams.py)|sock_recv|sock_sendall|sock_connect|create_connection\
        |net.(*Resolver)|runtime_pollWait",
    ),
    (
        Purpose::Sleep,
        "Thread.sleep|Thread.Sleep|sleep (tasks.py)|time.Sleep|time_sleep|Kernel#sleep|Kernel.sleep",
    ),
    (
        Purpose::Signal,
        "ConditionObject.await|Object.wait|Thread.join|CountDownLatch.await|LockSupport.park\
        |wait (threading.py)|join (threading.py)|_shutdown (threading.py)|wait (locks.py)|wait (tasks.py)\
        |Monitor.Wait|Thread.Join|Thread#join|Thread#value|ConditionVariable#wait\
        |sync.(*WaitGroup)|sync.(*Cond)|runtime.chanrecv|runtime.selectgo|pthread_cond|ondvar|condition_variable",
    ),
    (
        Purpose::Lock,
        "Lock.lock|Lock.tryLock|Semaphore.acquire|Queue.put|acquire (threading.py)|acquire (locks.py)\
        |__aenter__ (locks.py)|put (queue.py)|put (queues.py)|runtime.chansend|utex|rwlock|RwLock|lll_lock",
    ),
];

/// These hold wherever they are in a stack: no other kind of work is done under them.
const SURE_PURPOSES: [(Purpose, &str); 4] = [
    (
        Purpose::Work,
        "http2Server).HandleStreams|http2Client).reader|loopyWriter).run|http2Server).keepalive",
    ),
    (
        Purpose::Network,
        "HttpClientImpl.send|persistConn).roundTrip|Transport).getConn|Transport).RoundTrip",
    ),
    (Purpose::Sleep, "pg_sleep"),
    // A pool of connections that has run out, and PostgreSQL's locks.
    (
        Purpose::Lock,
        "HikariPool.getConnection|borrowObject|_do_get (impl.py)|_get_conn (connectionpool.py)|sql.(*DB).conn|ProcSleep|SyncRepWaitForLSN",
    ),
];

pub fn call_of(kernel_function: &str) -> Option<Call> {
    let has =
        |parts: &str| parts.split_ascii_whitespace().any(|part| kernel_function.contains(part));
    CALLS.iter().find(|(_, parts)| has(parts)).map(|(call, _)| *call)
}

fn purpose_in(table: &[(Purpose, &str)], function: &str) -> Option<Purpose> {
    let has = |parts: &str| parts.split('|').any(|part| function.contains(part));
    table.iter().find(|(_, parts)| has(parts)).map(|(purpose, _)| *purpose)
}

pub fn purpose_of(function: &str) -> Option<Purpose> {
    // Every kind of wait is built on it.
    purpose_in(&PURPOSES, &function.replace("futex", ""))
}

pub fn sure_purpose_of(function: &str) -> Option<Purpose> {
    purpose_in(&SURE_PURPOSES, function)
}

/// Whether a word of the function's own name, without its class or file, says that it fetches work.
pub fn fetches_work(function: &str) -> bool {
    const WORDS: [&str; 10] =
        ["dequeue", "idle", "job", "loop", "pop", "queue", "take", "task", "work", "worker"];
    let name = function.split(" (").next().unwrap_or(function);
    let name = name.rsplit(['.', ':']).find(|part| !part.starts_with("func")).unwrap_or(name);
    let spaced =
        name.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    String::from_iter(spaced.flatten()).split('_').any(|word| WORDS.contains(&word))
}
