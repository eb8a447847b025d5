//! Erlang and Elixir, on OTP 25 and later with its JIT. A process has a stack of its own, so its oldest
//! function is the root, and what it calls in C follows its newest.

mod modules;
mod sifting;

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::rule::Rule;
use pilotlight_ebpf::runtime::interpreter::{Frame, erlang};

use super::function::{callees, code_of};
use super::image::Image;
use super::interpreter::{Code, Language, Part};
use super::kind::Kind;
use super::outside::Pages;
use crate::arch::NATIVE;
use crate::unwind::{Generated, Place};
use modules::{Modules, Variables};
use sifting::Sites;

pub const KIND: Kind = Kind {
    is_likely: |name| name == "beam.smp",
    recognize: |image| {
        image.symbol("enif_make_atom")?;
        Some(Erlang::examine(image).map(|erlang| Arc::new(erlang) as _))
    },
    owns: Some(|_| true),
};

struct Erlang {
    variables: Variables,
    exit_variable: u64,
}

impl Erlang {
    fn examine(image: &Image) -> Result<Self, String> {
        // Some builds export all, and others keep their full table.
        let symbol = |name| image.symbol(name).or_else(|| image.local_symbol(name));
        let find =
            |name| symbol(name).ok_or(format!("it is a build of Erlang without the symbol {name}"));
        let digits = image.bytes_from(find("etp_otp_release")?.start).and_then(|it| it.get(..2));
        let release = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok()).unwrap_or(0);
        if !(25..=29).contains(&release) || NATIVE.abi().has_link_register() {
            return Err(format!(
                "it is Erlang/OTP {release}, and pilotlight reads 25 to 29 on x86-64"
            ));
        }
        symbol("erts_frame_layout").ok_or("it is a build of Erlang without the JIT")?;
        let look_up = find("erts_lookup_function_info")?;
        let functions = callees(image, &look_up).into_iter().chain([look_up]);
        let named = functions
            .filter_map(|it| code_of(image, &it))
            .flat_map(|it| NATIVE.addresses_named(it));
        let variables = Variables {
            release,
            atoms: find("erts_atom_table")?.start.0,
            active: find("the_active_code_index")?.start.0,
            maybe_ranges: named.take(16).collect(),
        };
        Ok(Self { variables, exit_variable: find("beam_normal_exit")?.start.0 })
    }
}

impl Language for Erlang {
    type Walk = erlang::Erlang;
    type Reader = Sites;
    /// Each instruction is an entry of its own.
    type Lines = u32;

    const KNOWS_EACH_INSTRUCTION: bool = true;

    fn description(&self) -> String {
        format!(
            "Erlang/OTP {}: functions with their modules, files and lines",
            self.variables.release
        )
    }

    fn walk(&self, bias: u64) -> erlang::Erlang {
        erlang::Erlang { exit_variable: self.exit_variable.wrapping_add(bias) }
    }

    fn generated(&self, _: u64) -> Generated {
        Generated::InFrame(Rule::Root)
    }

    fn part(&self, places: &[Place], _: bool) -> Part {
        if let [Place::Anonymous(_)] = places { Part::Call } else { Part::Other }
    }

    fn reader(&self, bias: u64) -> Sites {
        Sites::new(Modules::new(self.variables.clone(), bias))
    }

    fn sift(sites: &mut Sites, frames: &mut Vec<Frame>, sample: &Sample, memory: Memory) {
        if let Some(&outermost) = sample.user.last() {
            *frames = sites.sift(frames, outermost, &Pages::new(memory));
        }
    }

    fn read(sites: &mut Sites, frame: &Frame, pages: &mut Pages) -> Option<Code<u32>> {
        sites.names(frame, pages)
    }

    fn line(&line: &u32, _: u32) -> u32 {
        line
    }
}
