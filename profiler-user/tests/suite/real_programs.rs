//! Debian's own programs, stripped as shipped, unwind to libc's entry point.

use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;

#[track_caller]
fn assert_unwinds(command: &[&str]) {
    let profile = record_promptly(&[], command).profile;
    profile.assert_share(90.0, |stack| !stack.is_outside_program());
    profile
        .only(|stack| !stack.is_outside_program())
        .assert_share(98.0, |stack| stack.reaches_libc_entry());
}

#[test]
fn gxx_unwinds() {
    let files = Scratch::new();
    let source = files.write(
        "search.cpp",
        "#include <regex>\nbool has(const char *text) { return regex_search(text, std::regex(\"a+\")); }",
    );
    assert_unwinds(&["/usr/bin/g++", "-c", &source, "-o", &files.path("search.o")]);
}

#[test]
fn xz_unwinds() {
    let files = Scratch::new();
    let squares: String = (0..200_000_u64).map(|number| format!("{}\n", number * number)).collect();
    assert_unwinds(&["/usr/bin/xz", "--threads=1", &files.write("squares", squares)]);
}

#[test]
fn perl_unwinds() {
    let script = r#"
        until ((times)[0] > 1.5) {
            my %seen = map { ("key $_" => $_ * $_) } 1 .. 5000;
            my @sevens = grep { /7\d*$/ } sort { $seen{$b} <=> $seen{$a} } keys %seen;
        }"#;
    assert_unwinds(&["/usr/bin/perl", "-e", script]);
}

#[test]
fn python_unwinds() {
    let script = "
import json, re, time
while time.process_time() < 1.5:
    text = json.dumps({str(n): [n, n / 3] for n in range(5000)})
    sorted(re.findall('7[0-9]+', text), key=int)
    json.loads(text)
";
    assert_unwinds(&["/usr/bin/python3", "-c", script]);
}
