//! Language runtimes, one folder each. A process's files come in, and BPF is told how to read its
//! frames; a sample comes in, and the program's own functions go out, in the places of native ones.
//! The process is only ever read.

mod attached;
mod dotnet;
mod erlang;
mod frame;
mod function;
mod go;
mod hotspot;
mod image;
mod interpreter;
mod kind;
mod lua;
mod outside;
mod perl;
mod php;
mod published;
mod python;
mod register;
mod ruby;
mod search;
mod stalls;
mod v8;

pub use attached::{Loan, Runtimes, SettingsWriter};
pub use frame::{Overlay, RuntimeFrame};
pub use outside::{Outside, Task, copy_range};
pub use published::request_of_thread;
pub use register::Register;
pub use stalls::{Stalls, Suspect};

use crate::binary::{Binary, guarded};
pub use image::Image;
use kind::{Kind, Recognized};

const KINDS: &[Kind] = &[
    python::KIND,
    hotspot::KIND,
    v8::KIND,
    dotnet::KIND,
    ruby::KIND,
    php::KIND,
    perl::KIND,
    erlang::KIND,
    lua::KIND,
    go::KIND,
];

pub fn may_hold_runtime(binary: &Binary) -> bool {
    is_name_of_runtime(&binary.file_name())
}

pub fn is_name_of_runtime(name: &str) -> bool {
    KINDS.iter().any(|kind| (kind.is_likely)(name))
}

/// Absent when the file holds no runtime.
pub fn recognize_runtime(binary: &Binary) -> Option<Recognized> {
    let contents = binary.contents()?;
    let layout = binary.layout().filter(|layout| layout.is_64_bit)?;
    guarded(&contents, || {
        let image = Image::new(binary.id, &contents, layout)?;
        let (kind, recognized) =
            KINDS.iter().find_map(|kind| Some((kind, (kind.recognize)(&image)?)))?;
        if let Some(owns) = kind.owns {
            binary.runtime_owns.get_or_init(|| owns);
        }
        Some(recognized)
    })?
}
