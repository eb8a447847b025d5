//! Erlang and Elixir, on OTP 25 and later with its JIT. A process has a stack of its own, so its oldest
//! function is the root, and what it calls in C follows its newest.

mod modules;
mod sifting;

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::interpreter::{Frame, erlang};

use super::function::{callees, code_of};
use super::image::Image;
use super::interpreter::{Code, Language, Part};
use super::kind::Kind;
use super::outside::Pages;
use crate::arch::NATIVE;
use crate::unwind::{Generated, Place};
use modules::Modules;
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
    /// With addresses as they are in the file.
    modules: Modules,
}

impl Erlang {
    fn examine(image: &Image) -> Result<Self, String> {
        // Some builds export all, and others keep their full table.
        let symbol = |name| image.symbol(name).or_else(|| image.local_symbol(name));
        let find =
            |name| symbol(name).ok_or(format!("it is a build of Erlang without the symbol {name}"));
        let release = image
            .number_like(r"Erlang/OTP ([0-9]{2})[ -~]{0,32}\[erts-")
            .ok_or("it is an Erlang that does not say its release")?;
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
        let address = |name| find(name).map(|symbol| symbol.start.0);
        let walk = erlang::Erlang {
            exit: address("beam_normal_exit")?,
            active_index: address("the_active_code_index")?,
            atoms: address("erts_atom_table")?,
        };
        Ok(Self { modules: Modules { release, walk, maybe_ranges: named.take(16).collect() } })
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
            self.modules.release
        )
    }

    fn walk(&self, bias: u64) -> erlang::Erlang {
        self.modules.moved_by(bias).walk
    }

    fn generated(&self, _: u64) -> Generated {
        Generated::Roots
    }

    fn part(&self, places: &[Place], _: bool) -> Part {
        if let [Place::Anonymous(_)] = places { Part::Call } else { Part::Other }
    }

    fn reader(&self, bias: u64) -> Sites {
        Sites::new(self.modules.moved_by(bias))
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
