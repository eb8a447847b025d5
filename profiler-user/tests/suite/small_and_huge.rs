//! Small files that stand for huge profiles are refused within little memory and CPU time.

use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::folded::Profile;
use crate::support::host::{binary, forget_sudo};
use crate::support::process::{Finished, run};
use crate::support::scratch::Scratch;

const MEBIBYTE: usize = 1 << 20;

/// Past either limit, it ends by a signal.
fn convert(bytes: &[u8]) -> Finished {
    let files = Scratch::new();
    let mut command = Command::new("prlimit");
    forget_sudo(&mut command).args(["--data=1000000000", "--cpu=30", "--core=0", binary()]);
    run(command.args(["convert", &files.write("input", bytes), "-o", "-"]))
}

/// Each part so many times over. Members of a gzip file are joined, so each is packed only once.
fn gzipped(parts: &[(&[u8], usize)]) -> Vec<u8> {
    let member = |&(part, times): &(&[u8], usize)| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap().repeat(times)
    };
    parts.iter().flat_map(member).collect()
}

/// What comes before the contents of a protobuf field.
fn head(tag: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encoding::encode_varint(length as u64, &mut bytes);
    bytes
}

fn field(tag: u8, contents: &[u8]) -> Vec<u8> {
    [&head(tag, contents.len()), contents].concat()
}

/// A pprof file with no samples: function 1 has the name of string 2, and location 1 has it `lines` times.
fn tables(name: &[u8], lines: usize) -> Vec<u8> {
    let location = [&[8, 1], &field(4, &[8, 1]).repeat(lines)[..]].concat();
    let strings = [field(6, b""), field(6, b"samples"), field(6, name)].concat();
    [strings, field(1, &[8, 1]), field(5, &[8, 1, 16, 2]), field(4, &location)].concat()
}

#[track_caller]
fn assert_refused(what: &str, bytes: &[u8]) {
    assert!(bytes.len() < 400_000, "{what}: {} bytes", bytes.len());
    let output = convert(bytes);
    assert_eq!(output.status.code(), Some(1), "{what}: {}", output.stderr);
    assert!(output.stderr.contains("of its size"), "{what}: {}", output.stderr);
}

#[test]
fn pprof_that_expands_without_end_is_refused() {
    let plain = tables(b"main", 1);
    let sample = [8, 1, 16, 1];
    assert_eq!(convert(&[&plain[..], &field(2, &sample)].concat()).stdout, "main 1\n");

    let one_field = |heads: &[u8], item: &[u8], mebibytes: usize| {
        let chunk = item.repeat(MEBIBYTE / item.len());
        let length = mebibytes * chunk.len();
        let start = heads
            .iter()
            .fold(Vec::new(), |inner, &tag| [head(tag, inner.len() + length), inner].concat());
        gzipped(&[(&plain, 1), (&start, 1), (&chunk, mebibytes)])
    };
    assert_refused("very many labels", &one_field(&[2], &[26, 0], 230));
    assert_refused("labels", &one_field(&[2], &[26, 0], 24));
    assert_refused("locations of a sample", &one_field(&[1, 2], &[1], 24));
    assert_refused("values", &one_field(&[2, 2], &[1], 24));
    assert_refused("lines", &one_field(&[4], &[34, 0], 24));
    assert_refused("comments", &one_field(&[13], &[1], 24));

    let deep = field(2, &[&field(1, &[1; 10_000])[..], &[16, 1]].concat());
    assert_refused("inlined frames", &gzipped(&[(&tables(b"main", 20_000), 1), (&deep, 1)]));
    let long_name = tables(&vec![0xff; MEBIBYTE], 1);
    assert_refused("a long name", &gzipped(&[(&long_name, 1), (&deep, 100)]));
    let labelled = field(2, &[&sample[..], &field(3, &[8, 2, 16, 2])].concat());
    assert_refused("a long label", &gzipped(&[(&long_name, 1), (&labelled.repeat(100_000), 1)]));
}

#[test]
fn folded_text_that_expands_without_end_is_refused() {
    let frames = b"a;".repeat(MEBIBYTE / 2);
    for mebibytes in [200, 16] {
        assert_refused("one stack", &gzipped(&[(&frames, mebibytes), (b"a 1\n", 1)]));
    }

    let recursion = |depth| format!("main{} 1\n", ";walk".repeat(depth));
    let deep_but_true: String = (1..1000).map(recursion).collect();
    let output = convert(&gzipped(&[(deep_but_true.as_bytes(), 1)]));
    assert_eq!(Profile::parse(&output.assert_status(0).stdout).total(), 999);
}

#[test]
fn perf_data_that_unpacks_without_end_is_refused() {
    let record = |kind: u32, body: &[u8]| {
        let size = (8 + body.len()) as u16;
        [&kind.to_le_bytes()[..], &[2, 0], &size.to_le_bytes(), body].concat()
    };
    // The software clock, whose samples hold only an address.
    let attribute = [1 | 64 << 32, 0, 1000, 1, 0, 0, 0, 0_u64].map(u64::to_le_bytes).concat();
    let start = [&b"PERFILE2"[..], &16_u64.to_le_bytes(), &record(64, &attribute)].concat();
    let samples = record(9, &0x1000_u64.to_le_bytes()).repeat(MEBIBYTE);
    let packed = record(81, &zstd::encode_all(&*samples, 1).unwrap());
    assert_refused("samples", &[start, packed.repeat(200)].concat());
}
