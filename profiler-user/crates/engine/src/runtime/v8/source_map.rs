//! From a place in a script to the file, line and function that it was made from, as ECMA-426 has it.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::Pid;
use serde_json::Value;

/// Of a script that has a map, and of the map.
pub const MAX_BYTES: usize = 16 << 20;
const MARK: &str = "//# sourceMappingURL=";

/// It holds from an offset of the script on. Line 0 stands for code that was made up.
#[derive(Clone, Copy)]
struct Stretch {
    offset: u32,
    source: u32,
    line: u32,
}

pub struct SourceMap {
    sources: Vec<Arc<str>>,
    stretches: Vec<Stretch>,
    /// Of those that were shortened, by the offset of the bracket after them.
    names: Vec<(u32, Box<str>)>,
}

/// With its owner.
fn read_file(thread: Pid, path: PathBuf) -> Option<(Vec<u8>, u32)> {
    let (mut file, mut bytes) = (host::open_as_seen_by(thread, path)?, Vec::new());
    let status = file.metadata().ok().filter(|status| status.len() <= MAX_BYTES as u64)?;
    file.by_ref().take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some((bytes, status.uid()))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if plain.pop() => {}
            _ => plain.push(part),
        }
    }
    plain
}

/// The numbers of one segment. Each digit has five bits, and the lowest bit of all is the sign.
fn numbers(segment: &str) -> Option<Vec<i64>> {
    let (mut numbers, mut value, mut shift) = (Vec::new(), 0i64, 0);
    for digit in segment.bytes() {
        let digit = base64::alphabet::STANDARD.as_str().bytes().position(|it| it == digit)? as i64;
        (shift < 35 && numbers.len() < 5).then_some(())?;
        (value, shift) = (value | (digit & 31) << shift, shift + 5);
        if digit & 32 == 0 {
            numbers.push(if value & 1 == 0 { value >> 1 } else { -(value >> 1) });
            (value, shift) = (0, 0);
        }
    }
    Some(numbers)
}

impl SourceMap {
    /// `script` is the text that runs, from the file at `path`.
    pub fn of(script: &[u16], path: &str, thread: Pid, max_bytes: usize) -> Option<Self> {
        let text = String::from_utf16_lossy(script);
        let address = text.trim_end().rsplit('\n').next()?.strip_prefix(MARK)?;
        let folder = Path::new(path).parent()?;
        if address.starts_with("data:") {
            let map = BASE64_STANDARD.decode(address.split_once(";base64,")?.1).ok()?;
            return Self::parse(&map, script, folder, max_bytes);
        }
        // After a deploy in place, the files are those of a script that does not run yet.
        let (on_disk, owner) =
            read_file(thread, Path::new(path).is_absolute().then(|| path.into())?)?;
        (String::from_utf8_lossy(&on_disk).trim_start_matches('\u{feff}')
            == text.trim_start_matches('\u{feff}'))
        .then_some(())?;
        let path = folder.join(&*percent_encoding::percent_decode_str(address).decode_utf8_lossy());
        let (map, _) = read_file(thread, path.clone()).filter(|(_, own)| *own == owner)?;
        Self::parse(&map, script, path.parent()?, max_bytes)
    }

    fn parse(json: &[u8], script: &[u16], folder: &Path, max_bytes: usize) -> Option<Self> {
        let json: Value =
            serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json)).ok()?;
        let root = folder.join(json["sourceRoot"].as_str().unwrap_or_default());
        let source = |source: &Value| -> Arc<str> {
            let source = source.as_str().unwrap_or_default();
            let source = source.strip_prefix("file://").unwrap_or(source);
            if source.contains("://") {
                source.into()
            } else {
                without_dots(&root.join(source)).to_string_lossy().into()
            }
        };
        let sources =
            json["sources"].as_array()?.iter().take(max_bytes / 256).map(source).collect();
        let mut map = Self { sources, stretches: Vec::new(), names: Vec::new() };
        let lines = script.split_inclusive(|&unit| unit == u16::from(b'\n'));
        let (mut start, mut sums) = (0, [0; 5]);
        for (text, segments) in lines.zip(json["mappings"].as_str()?.split(';')) {
            sums[0] = 0;
            for segment in segments.split(',').filter(|segment| !segment.is_empty()) {
                let numbers = numbers(segment)?;
                sums.iter_mut().zip(&numbers).for_each(|(sum, number)| *sum += number);
                let [column, source, line, _, name] = sums.map(|sum| u32::try_from(sum).ok());
                let (column, rest) = (column?, text.get(column? as usize..)?);
                let line = if numbers.len() < 4 { 0 } else { line?.checked_add(1)? };
                let name = json["names"][name? as usize].as_str().filter(|_| numbers.len() == 5);
                map.add(Stretch { offset: start + column, source: source?, line }, rest, name);
                (size_of_val(&*map.stretches) + 64 * map.names.len() <= max_bytes).then_some(())?;
            }
            start += text.len() as u32;
        }
        map.stretches.sort_by_key(|stretch| stretch.offset);
        map.names.sort();
        (map.bytes() <= max_bytes).then_some(map)
    }

    /// `rest` is the script's line from there on.
    fn add(&mut self, stretch: Stretch, rest: &[u16], name: Option<&str>) {
        const MAX_NAME_UNITS: usize = 128;
        if self
            .stretches
            .last()
            .is_none_or(|last| (last.source, last.line) != (stretch.source, stretch.line))
        {
            self.stretches.push(stretch);
        }
        let is_letter = |unit: &&u16| {
            u8::try_from(**unit)
                .map_or(true, |it| it.is_ascii_alphanumeric() || b"_$".contains(&it))
        };
        let length = rest.iter().take(MAX_NAME_UNITS).take_while(is_letter).count();
        if let Some(name) = name.filter(|name| name.len() <= MAX_NAME_UNITS)
            && length > 0
            && rest.get(length) == Some(&b'('.into())
            && !name.encode_utf16().eq(rest[..length].iter().copied())
        {
            self.names.push((stretch.offset + length as u32, name.into()));
        }
    }

    pub fn bytes(&self) -> usize {
        let texts =
            self.sources.iter().map(|it| it.len()).chain(self.names.iter().map(|it| it.1.len()));
        size_of_val(&*self.stretches) + texts.map(|length| length + 32).sum::<usize>()
    }

    /// The file and the line. Absent in code that was made up.
    pub fn origin(&self, offset: u32) -> Option<(&Arc<str>, u32)> {
        let index = self.stretches.partition_point(|it| it.offset <= offset).checked_sub(1)?;
        let Stretch { source, line, .. } = self.stretches[index];
        Some((self.sources.get(source as usize).filter(|_| line != 0)?, line))
    }

    /// Of the function whose parameters start at `offset`, if it was shortened.
    pub fn name(&self, offset: u32) -> Option<&str> {
        Some(&self.names[self.names.binary_search_by_key(&offset, |it| it.0).ok()?].1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(mappings: &str, script: &str) -> Option<SourceMap> {
        let json = serde_json::json!({ "sources": ["../src/a.ts", "webpack://b.ts"], "names": ["total"], "mappings": mappings });
        let script = Vec::from_iter(script.encode_utf16());
        SourceMap::parse(json.to_string().as_bytes(), &script, "/shop/dist".as_ref(), 1 << 20)
    }

    #[test]
    fn offset_has_the_line_and_the_name_that_it_was_made_from() {
        // Line 1 from a.ts:5, `t` from `total`; line 2 from b.ts:2, and from its third column made up.
        let map = parse("AAIA,SAASA;ACHT,E", "function t(){\r\nx()}").unwrap();
        let origin = |offset| map.origin(offset).map(|(file, line)| format!("{file}:{line}"));
        assert_eq!(origin(10).as_deref(), Some("/shop/src/a.ts:5"));
        assert_eq!(origin(15).as_deref(), Some("webpack://b.ts:2"));
        assert_eq!(origin(17), None);
        assert_eq!([map.name(10), map.name(16)], [Some("total"), None]);
    }

    proptest! {
        #[test]
        fn any_mappings_give_origins_in_their_sources_or_no_map(mappings in "[ACDEg/,;!]{0,40}", offset in 0..20u32) {
            let file = parse(&mappings, "a(b)\nc(d)\n").and_then(|map| Some(map.origin(offset)?.0.clone()));
            prop_assert!(file.is_none_or(|file| file.ends_with(".ts")));
        }
    }
}
