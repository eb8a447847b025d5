//! Requests in the store: IDs in windows alone, and other labels under a cap.

use agent::Limits;
use model::{Event, FrameKind, Profile, SampleKey, Value};

use crate::support::history::{DAY, HOUR, MIDNIGHT, ROOMY, bytes_in, open, query, rows, window};
use crate::support::scratch::Scratch;

const REQUESTS: u64 = 60;

/// No two look alike, so they do not compress.
fn trace_of(number: u64) -> String {
    format!(
        "{:032x}",
        u128::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
    )
}

/// Each request has one sample and a trace of its own. Every other is the tenant `big`'s, and the rest are of one-off tenants.
fn served(index: u64, length: i64) -> Profile {
    let mut profile = window(MIDNIGHT + index as i64 * length, length, "");
    let event = profile.intern_event(&Event::cpu(100));
    for number in index * REQUESTS..(index + 1) * REQUESTS {
        let (trace, endpoint) = (trace_of(number), ["cart", "search", "pay"][number as usize % 3]);
        let tenant = if number % 2 == 0 { "big".into() } else { format!("t{number}") };
        let of_request = [("trace_id", &*trace), ("endpoint", endpoint), ("tenant", &tenant)];
        let labels = profile.intern_labels(of_request.into_iter().chain([
            ("comm", "shop"),
            ("service_name", "shop"),
            ("pid", "7"),
        ]));
        let frames = ["main", &format!("step{}", number % 5)]
            .map(|name| profile.named_frame(name, FrameKind::Native));
        let stack = profile.intern_stack(&frames);
        profile.add(SampleKey { event, labels, stack }, Value { samples: 1, weight: 10_000_000 });
    }
    profile
}

#[test]
fn week_of_new_traces_stays_in_its_limit_and_keeps_its_stacks_and_endpoints() {
    const WINDOWS: u64 = 7 * 24 * 2;
    let (data, max_bytes) = (Scratch::new(), 5 << 20);
    let mut store = open(data.folder(), Limits { max_bytes, ..ROOMY });
    for index in 0..WINDOWS {
        store.append(&served(index, HOUR / 2)).unwrap();
        assert!(bytes_in(data.folder()) <= max_bytes);
    }
    let range = [MIDNIGHT, MIDNIGHT + 7 * DAY].map(|time| time.to_string());
    let ask = |more: &[&str]| {
        query(
            data.folder(),
            &[&["--since", &range[0], "--until", &range[1], "-o", "-"], more].concat(),
        )
    };
    let by_endpoint = ask(&["--group-by", "endpoint"]).stdout;
    assert_eq!(
        rows(&by_endpoint).map(|(_, samples)| samples).collect::<Vec<_>>(),
        [WINDOWS * REQUESTS / 15; 15],
        "{by_endpoint}"
    );

    // No range is given, and the store is years old.
    let of_trace = |number| {
        query(
            data.folder(),
            &["--match", &format!("trace_id={}", trace_of(number).to_uppercase()), "-o", "-"],
        )
    };
    let newest = of_trace(WINDOWS * REQUESTS - 1);
    assert_eq!(
        (&*newest.stdout, newest.stderr.contains("warning")),
        ("shop;main;step4 1\n", false),
        "{}",
        newest.stderr
    );
    let oldest = of_trace(0);
    assert!(
        oldest.stdout.is_empty() && oldest.stderr.contains("no sample of the trace"),
        "{}",
        oldest.stderr
    );
}

#[test]
fn roll_up_keeps_the_heaviest_values_and_says_what_it_has_folded() {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    (0..7).for_each(|index| store.append(&served(index, 10)).unwrap());
    let range = [MIDNIGHT, MIDNIGHT + 60].map(|time| time.to_string());
    let ask = |more: &[&str]| {
        query(
            data.folder(),
            &[&["--since", &range[0], "--until", &range[1], "-o", "-"], more].concat(),
        )
    };
    let by_tenant = ask(&["--group-by", "tenant"]).stdout;
    let of = |start: &str| -> u64 {
        rows(&by_tenant)
            .filter(|(stack, _)| stack.starts_with(start))
            .map(|(_, samples)| samples)
            .sum()
    };
    assert_eq!([of("big;"), of("t"), of("[other];")], [180, 99, 81]);
    let said = ask(&["--match", "tenant=t359"]).stderr;
    assert!(
        said.contains("some of the 81 samples of tenant=\"[other]\" may belong here"),
        "{said}"
    );
    assert_eq!(ask(&["--group-by", "trace_id"]).stdout.lines().count(), 360);
}

#[test]
fn trace_is_found_in_spite_of_a_damaged_index_and_after_the_rebuild() {
    let data = Scratch::new();
    open(data.folder(), ROOMY).append(&served(0, 10)).unwrap();
    let find = || {
        query(data.folder(), &["--match", &format!("trace_id={}", trace_of(7)), "-o", "-"]).stdout
    };
    let database = || rusqlite::Connection::open(data.path("history.sqlite")).unwrap();
    database().execute("UPDATE traces SET marks = zeroblob(length(marks))", []).unwrap();
    assert_eq!(find(), "shop;main;step2 1\n");

    let mut store = open(data.folder(), ROOMY);
    store.note_damage();
    store.restore().unwrap();
    drop(store);
    let is_mended = "SELECT length(marks) = 240 AND marks != zeroblob(240) FROM traces";
    assert!(database().query_row(is_mended, [], |row| row.get::<_, bool>(0)).unwrap());
    assert_eq!(find(), "shop;main;step2 1\n");
}
