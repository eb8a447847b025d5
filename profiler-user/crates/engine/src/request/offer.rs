//! What a file offers of requests, and so where a process publishes them.

use pilotlight_ebpf::request::{GoLabels, Sources, storage};

use super::go;
use super::thread_local::Variable;
use crate::arch::NATIVE;
use crate::binary::{Binary, guarded};
use crate::process::{Mapping, Process};
use crate::runtime::Image;

#[derive(Clone, Copy, Debug, Default)]
pub struct Offer {
    open_telemetry: Option<Variable>,
    custom_labels: Option<Variable>,
    go: Option<GoLabels>,
}

impl Offer {
    /// Absent when the file cannot be read now.
    pub fn of(binary: &Binary, is_program: bool) -> Option<Self> {
        let contents = if is_program { binary.contents() } else { binary.contents_if_cheap() }?;
        let Some(layout) = binary.layout().filter(|layout| layout.is_for(NATIVE)) else {
            return Some(Self::default());
        };
        guarded(&contents, || {
            let Some(image) = Image::new(binary.id, &contents, layout) else {
                return Self::default();
            };
            let is_version_1 = |_: &Variable| {
                let version = image.symbol("custom_labels_abi_version");
                version
                    .and_then(|it| image.bytes_from(it.start))
                    .is_some_and(|it| it.starts_with(&1u32.to_ne_bytes()))
            };
            Self {
                open_telemetry: Variable::find(&image, "otel_thread_ctx_v1", is_program),
                custom_labels: Variable::find(&image, "custom_labels_current_set", is_program)
                    .filter(is_version_1),
                go: go::find(&image),
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.open_telemetry.is_none() && self.custom_labels.is_none() && self.go.is_none()
    }
}

/// Also whether every offer has been followed. The program's own come first, as for the loader.
pub fn sources(
    process: &Process,
    offers: &mut [(&Mapping, Offer)],
    read: impl Fn(u64, u64) -> Option<Vec<u64>>,
) -> (Sources, bool) {
    offers.sort_by_key(|(mapping, _)| !mapping.binary().is_some_and(|file| process.runs(file)));
    let mut is_whole = true;
    let mut locate = |variable: fn(&Offer) -> Option<Variable>| {
        let mut offered = offers
            .iter()
            .filter_map(|(mapping, offer)| Some((mapping.bias()?, variable(offer)?)))
            .peekable();
        offered.peek()?;
        let found =
            offered.find_map(|(bias, variable)| variable.locate(bias, tables_of(process), &read));
        is_whole &= found.is_some();
        found
    };
    let sources = Sources {
        open_telemetry: locate(|offer| offer.open_telemetry).unwrap_or_default(),
        custom_labels: locate(|offer| offer.custom_labels).unwrap_or_default(),
        go: offers
            .iter()
            .find_map(|(mapping, offer)| {
                let (go, bias) = offer.go.zip(mapping.bias())?;
                Some(GoLabels {
                    constants: go.constants.map(|address| address.wrapping_add(bias)),
                    ..go
                })
            })
            .unwrap_or_default(),
    };
    (sources, is_whole)
}

/// glibc's `libc.so` is a linker's script, and is never mapped.
fn tables_of(process: &Process) -> u32 {
    let found =
        process.space.mappings().iter().find_map(|mapping| match &*mapping.binary()?.file_name() {
            name if name == "libc.so" || name.starts_with("ld-musl-") => Some(storage::MUSL),
            name if name.starts_with("libc.so.6") || name.starts_with("libc-2.") => {
                Some(storage::GLIBC)
            }
            _ => None,
        });
    found.unwrap_or(storage::NONE)
}

/// What a process can publish, in words.
pub fn describe_sources(process: &Process) -> Vec<String> {
    let mut found = Vec::new();
    for file in process.space.mappings().iter().filter_map(Mapping::binary) {
        let offer = Offer::of(file, process.runs(file)).unwrap_or_default();
        let kinds = [
            (offer.open_telemetry.is_some(), "OpenTelemetry's thread context"),
            (offer.custom_labels.is_some(), "custom labels"),
            (offer.go.is_some(), "Go's pprof labels"),
        ];
        let offered = kinds.into_iter().filter(|(is_offered, _)| *is_offered);
        found.extend(offered.map(|(_, kind)| format!("{kind} in {}", file.file_name())));
    }
    found.dedup();
    found
}
