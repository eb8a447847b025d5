//! Rules for code that has no CFI: from Go's table, or else from reading its instructions.

mod go;

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use model::ElfAddress;
use object::{Object, ObjectSymbol};
use pilotlight_ebpf::rule::Rule;

use crate::arch::Rules;
use crate::binary::{Contents, FunctionStarts, GoFunction, GoTable, Layout};
use crate::process::common;

/// Reading more would hold up other samples, so a larger gap is left to frame pointers.
const MAX_SCANNED_BYTES: u64 = 2 << 20;
const MAX_CACHED_RULES: usize = 1 << 18;
const MAX_SYMBOLS: usize = 1 << 20;
const MIN_V8_BUILTINS_BYTES: u64 = 512 << 10;

/// Splits the `wanted` part of a `gap` between described functions into stretches, each given by
/// its start. A later stretch overrides an earlier one from its start on.
pub fn rules(
    gap: Range<ElfAddress>,
    wanted: &Range<ElfAddress>,
    contents: &Contents,
    layout: &Layout,
) -> Rules {
    let mut rules = vec![(gap.start, Rule::Unsupported)];
    let go = layout.go_table(contents.bytes());
    let go_text = go.as_ref().map_or(gap.end..gap.end, GoTable::text);
    for code in layout.code().filter_map(|segment| common(&segment, &gap)) {
        let parts = [
            (code.start..go_text.start, None),
            (go_text.clone(), go.as_ref()),
            (go_text.end..code.end, None),
        ];
        for (part, go) in parts {
            let Some(part) = common(&part, &code) else { continue };
            let Some(needed) = common(&part, wanted) else { continue };
            match go {
                Some(go) => go
                    .functions_from(needed.start)
                    .take_while(|function| function.range.start <= needed.end)
                    .for_each(|function| add_go_rules(&function, contents, layout, &mut rules)),
                None => {
                    let scanned = scanned(&part, None, contents, layout);
                    let after = scanned.partition_point(|(start, _)| *start <= needed.start);
                    let rest = scanned[after.saturating_sub(1)..].iter();
                    rules.extend(rest.take_while(|(start, _)| *start < needed.end));
                }
            }
            rules.push((needed.end, Rule::Unsupported));
        }
    }
    rules
}

fn add_go_rules(function: &GoFunction, contents: &Contents, layout: &Layout, rules: &mut Rules) {
    let (range, code) = (&function.range, layout.code_of(contents.bytes(), &function.range));
    match code.zip(layout.processor) {
        Some((code, processor)) if function.is_go() => {
            go::add_rules(processor, function, code, rules)
        }
        // The cold part of a function is jumped to, with the frame already built.
        Some(_) if function.name().is_some_and(|name| !name.contains(".cold")) => {
            rules.extend(scanned(range, Some(range.start), contents, layout).iter())
        }
        _ => rules.push((range.start, Rule::Unsupported)),
    }
}

/// The rules of a whole stretch, worked out once while the file is open.
fn scanned(
    part: &Range<ElfAddress>,
    known_function: Option<ElfAddress>,
    contents: &Contents,
    layout: &Layout,
) -> Arc<[(ElfAddress, Rule)]> {
    let length = part.end.0 - part.start.0;
    let (code, processor) = match layout.code_of(contents.bytes(), part).zip(layout.processor) {
        Some(_) if length > MAX_SCANNED_BYTES => return [(part.start, Rule::FramePointer)].into(),
        Some((code, processor)) if !processor.is_padding(code.bytes) => (code, processor),
        _ => return [(part.start, Rule::Unsupported)].into(),
    };
    let mut cache = contents.inferred.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = cache.rules.get(&part.start) {
        return known.clone();
    }
    if is_v8_builtins(length, contents.bytes()) {
        let rules = [(part.start, Rule::FramePointer)].into();
        return cache.rules.entry(part.start).or_insert(rules).clone();
    }
    let functions = cache
        .function_starts
        .get_or_insert_with(|| FunctionStarts::of(contents.bytes()).unwrap_or_default());
    let mut starts = functions.within(part, contents.bytes()).unwrap_or_default();
    starts.extend(known_function.map(|start| start.0));
    let plts = layout.plts.iter().filter(|(plt, _)| plt.start < part.end && part.start < plt.end);
    for (plt, is_lazy) in plts {
        let Some(stubs) = layout.code_of(contents.bytes(), plt) else { continue };
        let entries = processor.plt_entries(stubs, *is_lazy).into_iter();
        starts.extend(entries.filter(|&entry| part.contains(&ElfAddress(entry))));
    }
    let rules: Arc<[_]> = processor.infer_rules(code, starts, layout.entry.map(|it| it.0)).into();
    if cache.rules.values().map(|rules| rules.len()).sum::<usize>() > MAX_CACHED_RULES {
        cache.rules.clear();
    }
    cache.rules.insert(part.start, rules.clone());
    rules
}

/// V8's builtins push as many arguments as they are given and jump through tables, which defeats
/// the reading of instructions. They keep the frame pointer, as the code that V8 generates does.
fn is_v8_builtins(length: u64, file: &[u8]) -> bool {
    length >= MIN_V8_BUILTINS_BYTES
        && object::File::parse(file).is_ok_and(|file| {
            let mut exports = file.dynamic_symbols().take(MAX_SYMBOLS);
            exports.any(|symbol| symbol.name_bytes().is_ok_and(|name| name.starts_with(b"v8dbg_")))
        })
}
