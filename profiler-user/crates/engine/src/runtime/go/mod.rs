//! Go. Its frames are native, and need nothing here. This reads what a look from outside needs: the
//! stacks of a thread, and the goroutines that have none.

mod goroutines;
mod variables;

use std::ops::Range;
use std::sync::Arc;

use host::Memory;
use model::{Retry, Sample};
use pilotlight_ebpf::arch::{GO_REGISTER, GO_TLS_SLOT, RED_ZONE, Registers};
use pilotlight_ebpf::go::{GoThread, THREAD_LOCAL_WORDS, Words};
use pilotlight_ebpf::request::GoLabels;
use pilotlight_ebpf::runtime::RuntimeSettings;
use pilotlight_ebpf::survey::Sighting;

use super::frame::Overlay;
use super::image::Image;
use super::kind::{Build, Kind, Recognized, Runtime};
use super::outside::{Outside, Pages, Task, copy_range};
use crate::unwind::Place;
use goroutines::Goroutines;

pub const KIND: Kind = Kind { is_likely: |_| false, recognize, owns: None };

/// Where its variables are.
#[derive(Clone)]
struct Go {
    data: Range<u64>,
    bss: Range<u64>,
}

fn recognize(image: &Image) -> Option<Recognized> {
    let module = image.layout.go?;
    let [data, bss] = [module.data, module.bss].map(|[start, end]| start.0..end.0);
    Some(Ok(Arc::new(Go { data, bss })))
}

impl Build for Go {
    fn describe(&self) -> String {
        "Go: native frames, and parked goroutines".into()
    }

    fn attach(self: Arc<Self>, _bias: u64) -> Box<dyn Runtime> {
        Box::new(Go::clone(&self))
    }

    fn outside(self: Arc<Self>, bias: u64) -> Box<dyn Outside> {
        let [data, bss] = [&self.data, &self.bss]
            .map(|it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias));
        Box::new(Running {
            at: Go { data, bss },
            goroutines: None,
            searches: Retry::default(),
            labels: GoLabels::default(),
        })
    }
}

impl Runtime for Go {
    fn walk_settings(&self) -> RuntimeSettings {
        RuntimeSettings::default()
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn overlays(&mut self, _: &Sample, _: &[Place], _: bool, _: Memory) -> Vec<Overlay> {
        Vec::new()
    }
}

struct Running {
    at: Go,
    goroutines: Option<Goroutines>,
    searches: Retry,
    labels: GoLabels,
}

impl Outside for Running {
    fn copy_stacks(&mut self, thread: &Sighting, sample: &mut Sample, memory: Memory) -> bool {
        let (pages, mut go) = (Pages::new(memory), GoThread::default());
        let slot = |index: u64| {
            thread
                .thread_pointer
                .wrapping_add_signed(GO_TLS_SLOT + 8 * GO_TLS_SLOT.signum() * index as i64)
        };
        let register = thread.registers.0[GO_REGISTER];
        let mut candidates = [register]
            .into_iter()
            .chain((0..=THREAD_LOCAL_WORDS).map(|index| pages.word(slot(index))));
        let sp = thread.registers.0[Registers::SP];
        if !candidates.any(|g| g != 0 && go.read(g, &pages).is_some() && go.is_at(sp)) {
            return false;
        }
        let (stack, is_on_goroutine) = (go.goroutine_stack, go.goroutine_stack.contains(sp));
        let lowest = if is_on_goroutine { sp } else { go.note.sp };
        if stack.contains(lowest) {
            copy_range(sample, lowest.saturating_sub(RED_ZONE).max(stack.low)..stack.high, memory);
        }
        // A thread that the C library made has more above what Go knows of, as may a callback.
        let is_gos_own =
            thread.thread_pointer == 0 || thread.thread_pointer.wrapping_sub(go.address) < 256;
        if is_on_goroutine || is_gos_own {
            let lowest = if is_on_goroutine { go.system_sp } else { sp.saturating_sub(RED_ZONE) };
            copy_range(sample, lowest..go.system_stack.high, memory);
        }
        sample.go_thread = Some(go.into());
        is_on_goroutine || is_gos_own
    }

    fn task_name(&self) -> Option<&'static str> {
        Some("goroutine")
    }

    fn read_labels_at(&mut self, labels: GoLabels) {
        self.labels = labels;
    }

    fn count_tasks(&mut self, memory: Memory, now_ns: u64) -> usize {
        if self.goroutines.is_none() && self.searches.is_due(now_ns) {
            self.searches.put_off_briefly(now_ns);
            self.goroutines =
                variables::find_list(self.at.bss.clone(), memory).map(|(list, id_offset)| {
                    Goroutines::new(
                        list,
                        id_offset,
                        variables::wait_reasons(self.at.data.clone(), memory),
                    )
                });
        }
        self.goroutines.as_mut().and_then(|goroutines| goroutines.count(memory)).unwrap_or(0)
    }

    fn task(&mut self, place: usize, memory: Memory) -> Option<Task> {
        self.goroutines.as_ref()?.parked(place, self.labels, memory)
    }
}
