//! Judges the stacks in OTLP requests, by one rule for every profiler.

use anyhow::Result;
use serde_json::Value;

pub const HERTZ: f64 = 19.0;

/// Counts of samples.
#[derive(Default)]
pub struct Stacks {
    /// With a frame outside the kernel.
    pub in_programs: f64,
    pub whole: f64,
    /// Those that name a function of cart.py.
    pub of_newcomers: f64,
}

struct Frame<'a> {
    is_kernel: bool,
    module: &'a str,
    /// The outermost, if others are inlined into it.
    function: &'a str,
    file: &'a str,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Stacks {
    /// `request` is JSON.
    pub fn add(&mut self, request: &[u8]) -> Result<()> {
        let request: Value = serde_json::from_slice(request)?;
        // An index of 0 is left out.
        let at = |table: &str, index: &Value| {
            &request["dictionary"][table][index.as_u64().unwrap_or(0) as usize]
        };
        let text = |index: &Value| at("stringTable", index).as_str().unwrap_or_default();
        let frame = |index: &Value| {
            let location = at("locationTable", index);
            let line = list(&location["lines"]).last().unwrap_or(&Value::Null);
            let function = at("functionTable", &line["functionIndex"]);
            let mut attributes = list(&location["attributeIndices"]).iter();
            Frame {
                is_kernel: attributes
                    .any(|it| at("attributeTable", it)["value"]["stringValue"] == "kernel"),
                module: text(&at("mappingTable", &location["mappingIndex"])["filenameStrindex"]),
                function: text(&function["nameStrindex"]),
                file: text(&function["filenameStrindex"]),
            }
        };
        let scopes =
            list(&request["resourceProfiles"]).iter().flat_map(|it| list(&it["scopeProfiles"]));
        let profiles = scopes.flat_map(|scope| list(&scope["profiles"]));
        for sample in profiles.flat_map(|profile| list(&profile["samples"])) {
            let count = match sample["values"][0].as_str() {
                Some(count) => count.parse()?,
                None => list(&sample["timestampsUnixNano"]).len() as f64,
            };
            let stack = list(&at("stackTable", &sample["stackIndex"])["locationIndices"]);
            let user = Vec::from_iter(stack.iter().rev().map(frame).filter(|it| !it.is_kernel));
            let counted_if = |holds: bool| if holds { count } else { 0.0 };
            self.in_programs += counted_if(!user.is_empty());
            self.whole += counted_if(is_whole(&user));
            self.of_newcomers += counted_if(user.iter().any(|it| it.file.ends_with("cart.py")));
        }
        Ok(())
    }
}

/// Peers name no native frames, so a stack is whole if it begins where Go starts a goroutine or a
/// thread, in the loader, or with two frames of libc. The program's `_start` may come before those.
fn is_whole(from_root: &[Frame]) -> bool {
    const OF_GO: [&str; 5] = ["goexit", "mstart", "mcall", "morestack", "rt0_go"];
    let is_in_libc = |frames: &[Frame]| frames.iter().all(|it| it.module.contains("libc.so"));
    from_root.first().is_some_and(|root| {
        let of_go = root.function.strip_prefix("runtime.").unwrap_or_default();
        root.function != "[truncated]"
            && (OF_GO.iter().any(|name| of_go.starts_with(name))
                || root.module.contains("ld-linux")
                || from_root.windows(2).take(2).any(is_in_libc))
    })
}
