//! `pilotlight mcp`, driven by the protocol's official Python client.

use serde_json::{Value, json};

use crate::support::cart::{build, marked_line};
use crate::support::history::{MIDNIGHT, ROOMY, open, window};
use crate::support::host::binary;
use crate::support::process::run;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::stand_in::python;

/// Each call is a tool, its arguments, whether it must fail, and what its answer must hold.
fn assert_answers(options: &[&str], calls: &[(&str, Value, bool, &str)]) {
    let asked =
        Value::from_iter(calls.iter().map(|(tool, arguments, ..)| json!([tool, arguments])));
    let output =
        run(python("assistant.py").args([&asked.to_string(), binary(), "mcp"]).args(options));
    let said: Value = serde_json::from_str(&output.assert_status(0).stdout).unwrap();
    assert_eq!(
        (&said["count"], &said["reading"]),
        (&json!(5), &json!(["services", "top_functions", "callers", "diff", "hot_lines"]))
    );
    for (index, (tool, arguments, is_error, expected)) in calls.iter().enumerate() {
        let (answer, text) =
            (&said["answers"][index], said["answers"][index]["text"].as_str().unwrap());
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(
            answer["is_error"] == *is_error && words.contains(expected) && text.len() <= 12_000,
            "{tool} {arguments}:\n{text}"
        );
    }
}

#[test]
fn assistant_gets_short_answers_from_history() {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    let crowd: String = (0..5000).map(|number| format!("crowd;main;{number:0>900} 1\n")).collect();
    for (step, version, parsing) in
        [(0, "1", 100), (1, "1", 100), (2, "1", 100), (3, "2", 400), (4, "2", 400)]
    {
        let mut window = window(
            MIDNIGHT + 10 * step,
            10,
            &format!("api;main;parse {parsing}\napi;main;send 100\n{crowd}"),
        );
        window.relabel(|profile, labels| {
            let is_api = profile.label(labels, "service_name") == Some("api");
            Some(Vec::from_iter(is_api.then(|| ("service_version".into(), version.into()))))
        });
        store.insert(&window).unwrap();
    }
    let in_range = |more: Value| {
        let mut arguments =
            json!({ "since": MIDNIGHT.to_string(), "until": (MIDNIGHT + 50).to_string() });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    };
    assert_answers(
        &["--data-dir", data.folder()],
        &[
            (
                "services",
                in_range(json!({})),
                false,
                r#"16.00 s "api", version 1 and 2, hottest: parse"#,
            ),
            (
                "top_functions",
                in_range(json!({ "service": "api" })),
                false,
                "68.8% 68.8% 11.00 s parse",
            ),
            (
                "top_functions",
                in_range(json!({ "service": "crowd", "limit": 100_000 })),
                false,
                "(4,950 more)",
            ),
            (
                "callers",
                in_range(json!({ "function": "pars" })),
                false,
                "callers 100.0% 11.00 s main",
            ),
            ("diff", in_range(json!({})), false, "1.00 s 4.00 s +300.0%"),
            ("top_functions", in_range(json!({ "service": "apj" })), true, "api"),
            ("top_functions", json!({ "sevice": "api" }), true, "no parameter `sevice`"),
            (
                "callers",
                json!({ "function": "main", "since": "teatime" }),
                true,
                "`teatime` is not a time",
            ),
        ],
    );
}

#[test]
fn assistant_gets_the_hot_line_of_a_file() {
    let files = Scratch::new();
    build(&files, "cart.c");
    let profile = files.path("cart.pb.gz");
    record_promptly(&["-o", &profile], &[&files.path("cart"), "300"]);
    let (line, text) = marked_line("cart.c", "hot");
    let expected = format!("% {line} {}", text.trim());
    assert_answers(
        &[&profile],
        &[("hot_lines", json!({ "function": "price_cart", "limit": 1 }), false, &expected)],
    );
}
