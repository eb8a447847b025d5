use super::*;
use crate::{Event, Frame, Measure, Module, SampleKey, Unit, Value};

/// Root first, with `;` between frames. A prefix gives the kind: the kernel, the C library, Python
/// (`name@file`), Java or Go.
fn stack_of(profile: &mut Profile, text: &str) -> Vec<FrameId> {
    let frame = |spelt: &str| {
        let (kind, rest) =
            spelt.split_once('/').filter(|(kind, _)| kind.len() == 1).unwrap_or(("", spelt));
        let (name, file) =
            rest.split_once('@').unwrap_or((rest, if kind == "g" { "a.go" } else { "" }));
        let name = match kind {
            "p" => format!("{name} ({})", file.rsplit('/').next().unwrap()),
            _ => name.into(),
        };
        let path = profile.intern(if kind == "c" { "/usr/lib/libc.so.6" } else { "/srv/app" });
        let module = profile.intern_module(Module { path, ..Module::default() });
        let kind = match kind {
            "k" => FrameKind::Kernel,
            "p" => FrameKind::Interpreted,
            "j" => FrameKind::Jit,
            _ => FrameKind::of_plain_name(&name),
        };
        let kind = if name == WOKEN_BY { FrameKind::Marker } else { kind };
        let (name, file) = (profile.intern(&name), profile.intern(file));
        profile.intern_frame(Frame { name, file, kind, module, ..Frame::default() })
    };
    text.split(';').map(frame).collect()
}

#[test]
fn wait_has_its_reason_and_is_charged_to_the_programs_innermost_function() {
    use Reason::*;
    const POOL: &str = "j/java.lang.Thread.run;j/java.util.concurrent.ThreadPoolExecutor.runWorker";
    for (stack, reason, charged) in [
        ("c/start_thread;serve;debit;c/pthread_mutex_lock;k/futex_wait", Lock, "debit"),
        ("c/start_thread;serve;c/pthread_mutex_lock;k/futex_wait", Lock, "serve"),
        ("c/start_thread;serve;c/pthread_cond_wait;k/futex_wait", Idle, "serve"),
        ("c/start_thread;serve;queue_pop;c/pthread_cond_wait;k/futex_wait", Idle, "queue_pop"),
        ("c/start_thread;serve;await_reply;c/pthread_cond_wait;k/futex_wait", Lock, "await_reply"),
        ("_start;c/__libc_start_main;main;c/libc.so.6+0x10;k/futex_wait", Idle, "main"),
        ("a+0x1;c/__libc_start_main;a+0x2;c/pthread_join;k/futex_wait", Idle, "a+0x2"),
        ("c/start_thread;worker;uv_cond_wait;c/pthread_cond_wait;k/futex_wait", Idle, "worker"),
        ("[truncated];serve;c/libc.so.6+0x10;k/futex_wait", Lock, "serve"),
        ("[truncated];c/recv;k/tcp_recvmsg;k/sk_wait_data", Network, "recv"),
        ("main;save;c/fsync;k/ext4_sync_file;k/mutex_lock", Disk, "save"),
        ("main;c/sleep;k/el0t_64_sync_handler;k/hrtimer_nanosleep", Sleep, "main"),
        ("main;PostgresMain;ProcSleep;WaitLatch;c/epoll_wait;k/ep_poll", Lock, "WaitLatch"),
        (
            &format!(
                "{POOL};j/Shop.pay;j/com.zaxxer.HikariPool.getConnection;j/com.zaxxer.Bag.borrow;j/java.util.SynchronousQueue.poll;k/futex_wait"
            ),
            Lock,
            "Shop.pay",
        ),
        (
            "g/runtime.goexit;g/net/http/httputil.(*ReverseProxy).ServeHTTP;g/net/http.(*persistConn).roundTrip",
            Network,
            "net/http.(*persistConn).roundTrip",
        ),
        ("main;c/accept;k/inet_csk_accept", Idle, "main"),
        ("main;c/accept;k/unix_accept;k/__skb_wait_for_more_packets", Idle, "main"),
        ("main;c/sleep;k/hrtimer_nanosleep", Sleep, "main"),
        ("main;run;shell_out;c/waitpid;k/do_wait", Other, "shell_out"),
        (
            &format!("{POOL};j/java.util.concurrent.ThreadPoolExecutor.getTask;k/futex_wait"),
            Idle,
            "java.util.concurrent.ThreadPoolExecutor.getTask",
        ),
        (&format!("{POOL};j/Shop.pay;c/pthread_cond_wait;k/futex_wait"), Lock, "Shop.pay"),
        (
            &format!(
                "{POOL};j/Shop.pay;j/java.util.concurrent.FutureTask.get;j/java.util.concurrent.locks.LockSupport.park;k/futex_wait"
            ),
            Lock,
            "Shop.pay",
        ),
        (
            &format!(
                "{POOL};j/Shop.pay;j/org.postgresql.Stream.read;j/sun.nio.ch.Net.poll;k/do_sys_poll"
            ),
            Network,
            "Shop.pay",
        ),
        (
            "j/Shop.main;j/java.lang.Thread.join;j/java.lang.Object.wait;k/futex_wait",
            Idle,
            "Shop.main",
        ),
        (
            "p/<module>@/v/bin/gunicorn;p/SyncWorker.wait@/v/site-packages/sync.py;k/do_select",
            Idle,
            "SyncWorker.wait (sync.py)",
        ),
        (
            "p/pay@/srv/shop.py;p/send@/v/site-packages/api.py;p/readinto@/usr/lib/python3.11/socket.py;k/do_sys_poll",
            Network,
            "pay (shop.py)",
        ),
        (
            "p/<module>@/srv/shop.py;p/main@/srv/shop.py;p/join@/usr/lib/python3.11/threading.py;k/futex_wait",
            Idle,
            "main (shop.py)",
        ),
        ("p/pay@/srv/shop.py;p/sleep@/usr/lib/python3.11/asyncio/tasks.py", Sleep, "pay (shop.py)"),
        (
            "g/runtime.goexit;g/net/http.(*conn).serve;g/internal/poll.runtime_pollWait;g/runtime.gopark",
            Idle,
            "runtime.gopark",
        ),
        (
            "g/runtime.goexit;g/main.pay;g/net/http.(*persistConn).roundTrip;g/runtime.selectgo",
            Network,
            "main.pay",
        ),
        ("g/runtime.goexit;g/main.pay;g/sync.(*Mutex).Lock;g/runtime.gopark", Lock, "main.pay"),
        (
            "g/runtime.goexit;g/main.main.gowrap1;g/main.consume;g/runtime.chanrecv1",
            Idle,
            "main.consume",
        ),
        (
            "g/runtime.goexit;g/net/http.(*conn).serve;g/main.pay;g/runtime.chanrecv1",
            Lock,
            "main.pay",
        ),
    ] {
        let mut profile = Profile::default();
        let frames = stack_of(&mut profile, stack);
        let leaf = *profile.charged_wait(&frames)[0].last().unwrap();
        let found =
            (profile.reason(&frames, Stance::Blocked), profile.string(profile.frame(leaf).name));
        assert_eq!(found, (reason, charged), "{stack}");
    }
}

#[test]
fn waker_changes_no_reason_and_is_cut_like_the_waiter() {
    let mut profile = Profile::default();
    let whole = "main;debit;c/pthread_mutex_lock;k/futex_wait;[woken by];main;save;c/fsync;k/ext4_sync_file";
    let (whole, cut) =
        (stack_of(&mut profile, whole), stack_of(&mut profile, "main;debit;[woken by];main;save"));
    assert_eq!(profile.reason(&whole, Stance::Blocked), Reason::Lock);
    assert_eq!(profile.charged_wait(&whole).concat(), cut);
}

#[test]
fn select_with_no_descriptors_is_a_sleep() {
    let mut profile = Profile::default();
    let stack = stack_of(&mut profile, "p/pay@/srv/shop.py;c/select;k/do_select");
    let reasons =
        [Stance::Blocked, Stance::BlockedOnNothing].map(|stance| profile.reason(&stack, stance));
    assert_eq!(reasons, [Reason::Network, Reason::Sleep]);
}

#[test]
fn crowd_of_idle_threads_does_not_push_a_real_wait_out_of_history() {
    let mut profile = Profile::default();
    let event = profile.intern_event(&Event::flow(
        Event::WALL,
        Unit::Nanoseconds,
        Measure::Microseconds,
        0,
    ));
    for (reason, stack, weight) in [("idle", "pool;stand_by", 100_000), ("lock", "serve;debit", 1)]
    {
        let (frames, labels) =
            (stack_of(&mut profile, stack), profile.intern_labels([("reason", reason)]));
        let stack = profile.intern_stack(&frames);
        profile.add(SampleKey { event, labels, stack }, Value { samples: 1, weight });
    }
    assert!(profile.pruned(2, crate::Leaves::Folded).strings().any(|name| name == "debit"));
}

#[test]
fn waits_take_no_nodes_from_cpu_time() {
    let mut profile = Profile::default();
    let labels = profile.intern_labels([("comm", "api")]);
    for (name, stacks) in [("cpu-clock", ["main;a", "main;b"]), (Event::WALL, ["w;x", "w;y;z"])] {
        let event = Event::flow(name, Unit::Nanoseconds, Measure::Microseconds, 0);
        let event = profile.intern_event(&event);
        for stack in stacks {
            let frames = stack_of(&mut profile, stack);
            let stack = profile.intern_stack(&frames);
            profile.add(SampleKey { event, labels, stack }, Value { samples: 1, weight: 1 });
        }
    }
    let pruned = profile.pruned(3, crate::Leaves::Folded);
    let shares = Vec::from_iter(pruned.events().map(|(event, _)| pruned.pruned_share(event)));
    assert_eq!(shares, [0.0, 0.5]);
}
