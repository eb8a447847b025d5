//! Kinds of file that people take for profiles that we read, and the way out from each.

use model::problem;

use crate::folded::FORMATS;

/// Only this much of a file's start is looked at.
const START_BYTES: usize = 4096;

const THROUGH_SPEEDSCOPE: &str = "open it in speedscope and export it; pilotlight reads that file";
const THROUGH_PPROF: &str = "turn it into pprof with `go tool pprof -proto -output out.pb.gz FILE`";
const THROUGH_INFERNO: &str = "turn it into folded stacks with `inferno-collapse-guess FILE`";
const UNPACK: &str = "unpack it first; only gzip is read as it is";
const GIVE_SOURCE: &str = "give the profile that it was made from";

const DTRACE: &str = "the output of DTrace";

/// A sign in the file's start, what the file then is, and the way out.
type Kind<Sign> = (Sign, &'static str, &'static str);

const BY_MAGIC: [Kind<&[u8]>; 14] = [
    (
        b"FLR\0",
        "a Java Flight Recorder file",
        "turn it into folded stacks with async-profiler's `jfrconv -o collapsed FILE out.folded`",
    ),
    (
        b"\x7fELF",
        "an ELF program, library or core dump",
        "to profile a program, run `pilotlight record -- PROGRAM`",
    ),
    (b"JAVA PROFILE 1.0", "a Java heap dump", "open it in Eclipse MAT or VisualVM"),
    (b"PERFILE2", "perf.data inside gzip", "unpack it with gunzip"),
    (b"PERFFILE", "perf.data of the first version", "give the text of `perf script`"),
    (b"gmon\x01", "gprof's gmon.out, which holds no whole stacks", "read it with gprof"),
    (b"Nettrace", "a .NET trace", "run `dotnet-trace convert --format speedscope FILE`"),
    (b"go 1.", "a Go execution trace", "take a profile from it with `go tool trace -pprof=sched`"),
    (b"PK\x03\x04", "a zip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "packed with zstd", UNPACK),
    (b"\xfd7zXZ\0", "packed with xz", UNPACK),
    (b"BZh9", "packed with bzip2", UNPACK),
    (b"\x1f\x8b", "gzipped twice", "unpack it once with gunzip"),
    (b"\x89PNG", "a picture", FORMATS),
];

/// Each by keys that all occur.
const BY_KEYS: [Kind<&[&str]>; 11] = [
    (
        &["snapshot", "node_fields"],
        "a V8 heap snapshot, which holds objects and not stacks",
        "open it in the Memory panel of Chrome's DevTools",
    ),
    (&["traceEvents"], "a trace in Chrome's event format", THROUGH_SPEEDSCOPE),
    (&["ph", "pid"], "a trace in Chrome's event format", THROUGH_SPEEDSCOPE),
    (&["dataOrigin"], "a trace in Chrome's event format", THROUGH_SPEEDSCOPE),
    (&["head", "selfSize"], "a V8 sampling heap profile", THROUGH_SPEEDSCOPE),
    (&["head", "hitCount"], "a cpuprofile in V8's old, nested form", THROUGH_SPEEDSCOPE),
    (&["meta", "interval"], "a Firefox (Gecko) profile", "open it at profiler.firefox.com"),
    (&["label", "duration", "markers"], "an old Firefox (Gecko) profile", THROUGH_SPEEDSCOPE),
    (&["recording", "displayName"], "a Safari timeline", THROUGH_SPEEDSCOPE),
    (&["mode", "interval", "gc_samples"], "a profile from Ruby's stackprof", THROUGH_SPEEDSCOPE),
    (&["program", "rts_arguments"], "a profile from Haskell's GHC", THROUGH_SPEEDSCOPE),
];

/// Each by how one of its first lines starts.
const BY_LINE: [Kind<&[&str]>; 12] = [
    (&["Analysis of sampling "], "the output of macOS's `sample`", THROUGH_INFERNO),
    (&["Level,Function Name,"], "a call tree from Visual Studio", THROUGH_INFERNO),
    (&["Function Stack,"], "a call tree from VTune", THROUGH_INFERNO),
    (&["CPU     ID "], DTRACE, THROUGH_INFERNO),
    (
        &["# callgrind format", "fl=", "fn="],
        "callgrind or cachegrind output, which holds calls and not whole stacks",
        "open it in KCachegrind",
    ),
    (
        &["Weight\tSelf", "Running Time\t", "Bytes Used\t"],
        "a copy from Instruments",
        THROUGH_SPEEDSCOPE,
    ),
    (&["time_unit: "], "the output of valgrind's massif", "read it with ms_print"),
    (&["v8-version,"], "the log of `node --prof`", "record with `node --cpu-prof`"),
    (
        &["# Overhead ", "# Children "],
        "the text of `perf report`",
        "give the perf.data file itself",
    ),
    (&["Flat profile:"], "gprof's report, which holds no whole stacks", FORMATS),
    (
        &["--- heapz ", "--- contention", "--- mutex:", "--- threadz ", "--- Thread "],
        "a profile in one of pprof's old text formats",
        THROUGH_PPROF,
    ),
    (
        &["goroutine profile: total ", "threadcreate profile: total "],
        "a Go profile as text",
        "fetch it again without `debug=1`",
    ),
];

/// Each by text anywhere in its start.
const BY_TEXT: [Kind<&str>; 2] = [
    ("Time and Allocation Profiling Report", "a report from Haskell's GHC", THROUGH_INFERNO),
    ("<trace-query-result", "an export from Instruments", THROUGH_INFERNO),
];

fn refusal<Sign>((_, kind, advice): &Kind<Sign>) -> anyhow::Error {
    problem(format!("it is {kind}"), *advice)
}

fn start(text: &str) -> &str {
    let text = text.trim_start();
    &text[..text.floor_char_boundary(START_BYTES)]
}

/// For a file that is not text.
pub fn binary(bytes: &[u8]) -> anyhow::Error {
    const TAR_MAGIC_AT: usize = 257;
    if let Some(kind) = BY_MAGIC.iter().find(|(magic, ..)| bytes.starts_with(magic)) {
        return refusal(kind);
    }
    if bytes.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) {
        return problem("it is a tar archive", UNPACK);
    }
    problem(
        "it is not a profile, or is a damaged one, or is UTF-16 with no byte-order mark",
        FORMATS,
    )
}

/// Whether it is known for a binary kind even if it happens to hold no NUL byte.
pub fn has_binary_magic(bytes: &[u8]) -> bool {
    let is_typed = |magic: &[u8]| magic.iter().all(|byte| (b' '..=b'~').contains(byte));
    BY_MAGIC.iter().any(|(magic, ..)| bytes.starts_with(magic) && !is_typed(magic))
}

/// For JSON that none of our readers takes.
pub fn json(text: &str) -> anyhow::Error {
    let start = start(text);
    let has_all = |keys: &[&str]| keys.iter().all(|key| start.contains(&format!("\"{key}\"")));
    let known = BY_KEYS.iter().find(|(keys, ..)| has_all(keys));
    let is_lines = start.lines().nth(1).is_some_and(|line| line.starts_with('{'));
    match known {
        Some(kind) => refusal(kind),
        None if is_lines => {
            problem("it is JSON lines, which are written and not read", GIVE_SOURCE)
        }
        None => problem("it is JSON, but neither speedscope's nor a cpuprofile", FORMATS),
    }
}

/// Absent for text that may be folded stacks.
pub fn text(text: &str) -> Option<anyhow::Error> {
    let start = start(text);
    let lower = start.to_ascii_lowercase();
    if lower.starts_with("<svg") || (lower.starts_with("<?xml") && lower.contains("<svg")) {
        return Some(problem("it is an SVG picture, which holds no whole stacks", GIVE_SOURCE));
    }
    if let Some(kind) = BY_TEXT.iter().find(|(sign, ..)| start.contains(sign)) {
        return Some(refusal(kind));
    }
    // Its frames are indented, as MODULE`FUNCTION. Its counts would pass for perf's addresses.
    let is_frame = |line: &str| {
        line.starts_with(' ') && line.contains('`') && !line.trim().contains([' ', ';'])
    };
    if text.lines().take(32).any(is_frame) {
        return Some(refusal(&((), DTRACE, THROUGH_INFERNO)));
    }
    if lower.starts_with("<?xml") {
        return Some(problem("it is XML", FORMATS));
    }
    if start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
        return Some(json(text));
    }
    let has_line = |starts: &[&str]| {
        let mut lines = start.lines().take(32).filter(|line| !line.contains(';'));
        lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
    };
    BY_LINE.iter().find(|(starts, ..)| has_line(starts)).map(refusal)
}
