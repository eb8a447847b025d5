//! Tables of files, and whose frames they show.

use serde_json::{Value, json};

use crate::support::cart::{build, marked_line};
use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::workload;

const STACKS: &str = "main;serve;parse 50\nmain;serve;parse;read_[k] 10\nmain;serve 5\nmain;sweep;parse 20\nmain;sweep;free 15\n";

fn query(arguments: &[&str]) -> String {
    run(pilotlight().arg("query").args(arguments)).assert_status(0).stdout.clone()
}

#[test]
fn file_gives_each_table_that_the_page_has() {
    let files = Scratch::new();
    let file = files.write("a.folded", STACKS);
    for (options, expected) in [
        ("--top 2", "70.0% 80.0% 70 parse|15.0% 15.0% 15 free|15.0% 15 (2 more)"),
        ("--top 2 --sort total", "0.0% 100.0% 100 main|70.0% 80.0% 80 parse|30.0% (4 more)"),
        ("--hide-kernel", "80.0% 80.0% 80 parse|15.0% 15.0% 15 free|5.0% 65.0% 5 serve"),
        ("--focus ^swe", "57.1% 57.1% 20 parse|42.9% 42.9% 15 free"),
        ("--callers pars", "|share samples callers|75.0% 60 serve|25.0% 20 sweep"),
        ("--callees sweep", "|share samples callees|57.1% 20 parse|42.9% 15 free"),
    ] {
        let table = query(&Vec::from_iter([&*file].into_iter().chain(options.split(' '))));
        let rows =
            table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
        assert_eq!(Vec::from_iter(rows).join("|"), expected, "{options}");
    }
    let twice: Value = serde_json::from_str(&query(&[&file, &file, "--json"])).unwrap();
    assert_eq!(
        (&twice["total"], &twice["functions"][0]),
        (&json!(200), &json!({ "name": "parse", "self": 140, "total": 160 }))
    );
    run(pilotlight().args(["query", &file, "--callers", "prase"]))
        .assert_status(1)
        .assert_explains("`prase`");
}

#[test]
fn tables_charge_the_interpreter_to_the_script_and_files_keep_it() {
    let files = Scratch::new();
    build(&files, "cart.py");
    let kept = files.path("cart.pb.gz");
    let recorded =
        record_promptly(&["-o", &kept], &["/usr/bin/python3", &files.path("cart.py"), "1.5"]);
    let first_row = |table: &str| {
        table.lines().skip_while(|line| !line.ends_with("  function")).nth(1).unwrap().to_owned()
    };
    assert!(
        first_row(&recorded.output.stderr).ends_with("  price_cart (cart.py)"),
        "{}",
        recorded.output.stderr
    );
    let hot = format!("  price_cart (cart.py:{})", marked_line("cart.py", "hot").0);
    assert!(first_row(&query(&[&kept, "--lines"])).ends_with(&hot));
    assert!(!first_row(&query(&[&kept, "--show-runtime"])).contains("price_cart"));

    let pricing = |text: &str| {
        Profile::parse(text).only(|stack| stack.has("price_cart (cart.py)") && !stack.truncated)
    };
    let [whole, hidden] = [&[][..], &["--hide-runtime", "--hide-kernel"]]
        .map(|more| pricing(&query(&[&[&kept, "-o", "-"], more].concat())));
    assert_eq!([whole.total(), hidden.total()], [pricing(&recorded.folded).total(); 2]);
    whole.assert_share(100.0, |stack| stack.has("Py_RunMain"));
    let scripts = ["<module> (cart.py)", "main (cart.py)", "price_cart (cart.py)"];
    hidden.assert_share(100.0, |stack| {
        stack.kernel.is_empty()
            && stack.user.windows(3).any(|calls| calls == scripts)
            && !stack.has("Py_RunMain")
    });
}

#[test]
fn profile_on_standard_output_holds_nothing_that_the_command_printed() {
    let script = format!("echo not a stack; {} 100", workload("chain"));
    let output = run(pilotlight().args(["record", "-o", "-", "--", "sh", "-c", &script]));
    assert!(Profile::parse(&output.assert_status(0).stdout).total() > 0);
    assert!(output.stderr.contains("not a stack") && !output.stdout.contains("not a stack"));
}
