//! LuaJIT 2.1. A Lua function has no name of its own, and the one that it was called by is another's
//! after a tail call. So each is known by where it starts.

use std::sync::Arc;

use model::ElfAddress;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::rule::Rule;
use pilotlight_ebpf::runtime::interpreter::Frame;
use pilotlight_ebpf::runtime::interpreter::lua::{self, INTERPRETER_RULE, PROTOTYPE_CHUNK};

use super::function::{Function, bytes_in, code_of};
use super::image::Image;
use super::interpreter::{Code, Language, Part, State, text};
use super::kind::Kind;
use super::outside::Pages;
use crate::arch::NATIVE;
use crate::binary::FrameTable;
use crate::unwind::{Generated, Place};

pub const KIND: Kind = Kind {
    is_likely: |name| name.strip_prefix("lib").unwrap_or(name).starts_with("luajit"),
    recognize: |image| {
        image.symbol("luaJIT_setmode")?;
        Some(LuaJit::examine(image).map(|lua| Arc::new(lua) as _))
    },
    // A server that links it in is mostly its own code.
    owns: Some(|name| {
        ["lj_", "lua_", "luaL_", "luajit", "libluajit"].iter().any(|it| name.starts_with(it))
    }),
};

struct LuaJit {
    interpreter: Function,
}

/// All of it is one function, which `lua_call` enters in the middle.
fn interpreter(image: &Image) -> Option<Function> {
    const MIN_BYTES: u64 = 8 << 10;
    let (code, table) = (
        code_of(image, &image.symbol("lua_call")?)?,
        FrameTable::new(image.contents, image.layout),
    );
    let targets =
        [NATIVE.jump_targets(code), NATIVE.call_targets(code)].concat().into_iter().map(ElfAddress);
    let own =
        targets.filter(|target| !image.layout.plts.iter().any(|(plt, _)| plt.contains(target)));
    let mut functions = own.filter_map(|target| Some(table.function_at(target)?.range()));
    Some(Function::new(image, functions.find(|function| bytes_in(function) >= MIN_BYTES)?))
}

impl LuaJit {
    fn examine(image: &Image) -> Result<Self, String> {
        image.symbol("luaJIT_profile_start").ok_or("it is a LuaJIT other than 2.1")?;
        let is_usual = |interpreter: &Function| {
            matches!(interpreter.rule_of_body(image), Some(INTERPRETER_RULE | Rule::Linked { .. }))
        };
        let interpreter = interpreter(image).filter(is_usual);
        Ok(Self {
            interpreter: interpreter
                .ok_or("it is a build of LuaJIT without its usual unwind tables")?,
        })
    }
}

impl Language for LuaJit {
    type Walk = lua::Lua;
    type Reader = ();
    /// Of each instruction.
    type Lines = Vec<u32>;

    fn description(&self) -> String {
        "LuaJIT 2.1: functions by their files and first lines".into()
    }

    fn walk(&self, bias: u64) -> lua::Lua {
        let code = &self.interpreter.hot;
        lua::Lua { interpreter: [code.start, code.end].map(|address| address.0.wrapping_add(bias)) }
    }

    fn state(&self) -> State {
        State::Unneeded
    }

    fn generated(&self, bias: u64) -> Generated {
        if NATIVE.abi().has_link_register() {
            Generated::FramePointers
        } else {
            Generated::Traces(self.walk(bias))
        }
    }

    fn part(&self, places: &[Place], is_whole: bool) -> Part {
        let is_trace = matches!(places[0], Place::Anonymous(_)) && (is_whole || places.len() > 1);
        if is_trace || self.interpreter.has(places[0]) { Part::Call } else { Part::Other }
    }

    fn reader(&self, _: u64) {}

    fn read(_: &mut (), frame: &Frame, pages: &mut Pages) -> Option<Code<Vec<u32>>> {
        const MAX_INSTRUCTIONS: u64 = 1 << 16;
        const PROTOTYPE: u8 = 7;
        let prototype = frame.address();
        let header = pages.field(prototype, 8);
        let is_it = (header >> 8) as u8 == PROTOTYPE
            && lua::fingerprint(prototype, &mut Default::default(), pages)? == frame.fingerprint;
        is_it.then_some(())?;
        let [chunk, lines, table] = pages.words(prototype.wrapping_add(PROTOTYPE_CHUNK))?;
        let (start, length) = (chunk.wrapping_add(24), pages.field(chunk, 16) >> 32);
        // A few of the library's functions are written in Lua, each in a chunk that has its name.
        if lines as u32 == u32::MAX {
            return Some(Code {
                name: text(start, length, pages)?,
                file: None,
                first_line: 0,
                lines: Vec::new(),
            });
        }
        let file = match pages.value(start)? {
            b'@' | b'=' => text(start.wrapping_add(1), length.checked_sub(1)?, pages)?,
            // Such a chunk is named by its own text.
            _ => "[string]".into(),
        };
        let first_line = lines as u32;
        let width = match lines >> 32 {
            ..0x100 => 1,
            0x100..0x1_0000 => 2,
            _ => 4,
        };
        let count = (header >> 32).saturating_sub(1).min(MAX_INSTRUCTIONS);
        let offsets = pages.bytes(table, count * width).unwrap_or_default();
        let line = |bytes: &[u8]| {
            bytes.iter().rfold(0, |sum, &it| sum << 8 | u32::from(it)).saturating_add(first_line)
        };
        let lines =
            std::iter::once(first_line).chain(offsets.chunks(width as usize).map(line)).collect();
        let name = match (first_line, table) {
            // Stripped bytecode has no lines.
            (_, 0) => "function".into(),
            (0, _) => "main chunk".into(),
            _ => format!("function:{first_line}"),
        };
        Some(Code { name, file: Some(file), first_line, lines })
    }

    fn line(lines: &Vec<u32>, position: u32) -> u32 {
        lines.get(position as usize - 1).copied().unwrap_or(0)
    }

    fn bytes_in(lines: &Vec<u32>) -> usize {
        size_of_val(&**lines)
    }
}
