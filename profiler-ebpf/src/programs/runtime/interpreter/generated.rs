//! Finds the size of a frame of generated code, for the native walk.

use pilotlight_ebpf::rule::{PackedRule, Rule};
use pilotlight_ebpf::runtime::interpreter::{Settings, lua};
use pilotlight_ebpf::runtime::kind;
use pilotlight_ebpf::table::turns;

use crate::runtime::settings::settings;
use crate::scratch::Scratch;
use crate::user_memory::{Current, read_user, read_words};

/// Returns the packed rule that [`Rule::OfRuntime`] stands for at the cursor, or that is true where
/// the tables have LuaJIT's.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn rule_of_runtime(area: u32, of_tables: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(settings) = settings(scratch) else { return of_tables as i32 };
    let sp = scratch.cursor.sp;
    let rule = if PackedRule(of_tables) != PackedRule::new(Rule::OfRuntime) {
        let lua = (settings.kind == kind::LUA)
            .then(|| settings.own::<Settings>().interpreter::<lua::Lua>());
        lua.and_then(|lua| lua.rule_of_leaf(&scratch.cursor)).unwrap_or(lua::INTERPRETER_RULE)
    } else if settings.kind == kind::LUA {
        let mut places =
            turns(lua::MAX_TRACE_BYTES / 16).map(|turn| (sp & !15).wrapping_add(16 * turn));
        lua::rule_of_trace(sp, places.find(|&place| is_lua_frame(place) != 0).unwrap_or(0))
    } else {
        // The runtime's own walk comes later.
        let words = scratch.runtime.of::<[u64; Rule::MAX_PUSHES]>();
        // SAFETY: the size is that of the destination.
        unsafe { read_user(words.as_mut_ptr().cast(), size_of_val(words), sp) };
        Rule::over_pushes(words, settings.own::<Settings>().callers, &scratch.cursor)
    };
    PackedRule::new(rule).0 as i32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn is_lua_frame(place: u64) -> i32 {
    read_words(place).is_some_and(|words| lua::is_native_frame(place, words, &Current)).into()
}
