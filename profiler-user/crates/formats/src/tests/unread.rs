use super::{assert_refused, folded, read};

#[test]
fn kinds_that_are_not_read_are_named() {
    let cases: [(&[u8], &str); 17] = [
        (b"              a`f\n                7\n", "DTrace"),
        (b"Level,Function Name,Number of Calls\n1,\"main\",1\n", "Visual Studio"),
        (b"<?xml version=\"1.0\"?>\n<trace-query-result>", "Instruments"),
        (b"FLR\0\0\x02\0\x01", "Java Flight Recorder"),
        (b"\x7fELF\x02\x01\x01\0", "ELF"),
        (b"\x28\xb5\x2f\xfd\x24", "zstd"),
        (br#"{"traceEvents": []}"#, "Chrome's event format"),
        (br#"[ {"pid": 1, "ph": "B"},"#, "Chrome's event format"),
        (br#"{"meta": {"interval": 1}, "threads": [], "shared": {}}"#, "Firefox"),
        (br#"{"snapshot": {"meta": {"node_fields": []}}, "nodes": [1]}"#, "V8 heap snapshot"),
        (br#"{"head": {"selfSize": 0}}"#, "V8 sampling heap"),
        (b"{\"a\": 1}\n{\"a\": 2}\n", "JSON lines"),
        (br#"{"a": 1}"#, "neither speedscope's nor"),
        (b"version: 1\nevents: Ir\nfl=(1) a.c\nfn=(1) main\n16 20\n", "callgrind"),
        (b"<?xml version=\"1.0\"?>\n<svg>", "SVG"),
        (b"# Samples: 1K\n# Overhead  Command\n 50.00%  a\n", "perf report"),
        (b"goroutine profile: total 4\n1 @ 0x44cb3\n", "Go profile as text"),
    ];
    for (file, kind) in cases {
        assert_refused(file, kind);
    }
}

#[test]
fn folded_stacks_that_start_like_another_kind_are_read() {
    for text in
        ["fn=1;a 1\n", "go 1.22;a 1\n", "[unknown];a 1\n", "{main};a 1\n", "heap_v2/1;a 1\n"]
    {
        assert_eq!(folded(&read(text)), text);
    }
}
