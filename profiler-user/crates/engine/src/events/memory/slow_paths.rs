//! Where to probe a file that has no sampler: its collector's slow paths, or its `malloc`.

use std::ops::Range;

use model::ElfAddress;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use pilotlight_ebpf::arch::GO_SECOND_ARGUMENT;
use pilotlight_ebpf::events::memory::{Operand, Site};

use crate::arch::Flow;
use crate::binary::{GoTable, Layout};
use crate::survey::Handler;

pub type Places = Vec<(Handler, ElfAddress, Site)>;

/// What a page of V8's young generation holds, to within a thousandth.
const V8_PAGE_BYTES: i32 = 256 << 10;

pub struct Symbols<'a> {
    pub elf: &'a ElfFile64<'a, Endianness>,
    pub layout: &'a Layout,
}

fn allocation(address: ElfAddress, bytes: Operand) -> (Handler, ElfAddress, Site) {
    (Handler::Allocation, address, Site { bytes, ..Site::default() })
}

impl Symbols<'_> {
    /// The first function that each name starts, or is if it ends in NUL. Parts that a compiler split off are none.
    fn find<const N: usize>(&self, starts: [&str; N]) -> [Option<Range<ElfAddress>>; N] {
        let mut found = [const { None }; N];
        for symbol in self.elf.dynamic_symbols().chain(self.elf.symbols()) {
            let (Ok(name), SymbolKind::Text, true) =
                (symbol.name(), symbol.kind(), symbol.is_definition())
            else {
                continue;
            };
            let fits = |start: &&str| {
                start
                    .strip_suffix('\0')
                    .map_or_else(|| name.starts_with(start), |whole| name == whole)
            };
            if let Some(index) = starts.iter().position(fits).filter(|_| !name.contains('.')) {
                let end = symbol.address().saturating_add(symbol.size());
                found[index].get_or_insert(ElfAddress(symbol.address())..ElfAddress(end));
            }
        }
        found
    }

    /// HotSpot tells its flight recorder of each new buffer, and of each object that fits in none.
    pub fn of_hotspot(&self) -> Option<Places> {
        // Each takes the class, the object and the bytes: as spelled today, in JDK 11 and in 8.
        let [a, b, c, d, e, f] = self.find([
            "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmm",
            "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmm",
            "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmm",
            "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplm",
            "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordm",
            "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordm",
        ]);
        let (in_buffer, outside) = (a.or(b).or(c), d.or(e).or(f));
        let place = |(function, buffer): (Range<ElfAddress>, u32)| {
            let site = Site {
                subject: Operand::argument(0),
                bytes: Operand::argument(2),
                buffer,
                ..Site::default()
            };
            (Handler::Allocation, function.start, site)
        };
        Some([(in_buffer?, Site::REFILLS), (outside?, Site::BYPASSES)].map(place).into())
    }

    /// Each fresh page of the young generation, and each large object.
    pub fn of_v8(&self) -> Option<Places> {
        let [fresh_page, refill, filler, young, old, first_young, first_old] = self.find([
            "_ZN2v88internal17SemiSpaceNewSpace12AddFreshPageEv",
            "_ZN2v88internal17SemiSpaceNewSpace8AllocateEi",
            "_ZN2v88internal4Heap20CreateFillerObjectAtEmi",
            "_ZN2v88internal19NewLargeObjectSpace11AllocateRawEPNS0_9LocalHeapEi",
            "_ZN2v88internal19OldLargeObjectSpace11AllocateRawEPNS0_9LocalHeapEi",
            "_ZN2v88internal19NewLargeObjectSpace11AllocateRawEi",
            "_ZN2v88internal19OldLargeObjectSpace11AllocateRawEi",
        ]);
        // Where that function is inlined, the call that seals the full page stands for it.
        let sealing =
            refill.zip(filler).and_then(|(refill, filler)| self.call_in(&refill, filler.start));
        let page = sealing.or(fresh_page.map(|it| it.start))?;
        let mut places = vec![allocation(page, Operand::constant(V8_PAGE_BYTES))];
        for (function, size) in [(young, 2), (old, 2), (first_young, 1), (first_old, 1)] {
            let bytes = Operand { unused_bits: 32, ..Operand::argument(size) };
            places.extend(function.map(|it| allocation(it.start, bytes)));
        }
        Some(places)
    }

    /// An x86-64 call that goes straight there.
    fn call_in(&self, caller: &Range<ElfAddress>, callee: ElfAddress) -> Option<ElfAddress> {
        const MAX_BYTES: usize = 16 << 10;
        let code = self
            .layout
            .code_of(self.elf.data(), caller)
            .filter(|code| code.bytes.len() < MAX_BYTES)?;
        let mut calls =
            self.layout.processor?.outline(code).into_iter().filter(|it| it.flow == Flow::Call);
        let call = calls.find(|call| {
            match code.bytes[..(call.end - code.address) as usize].last_chunk() {
                Some(&[0xe8, a, b, c, d]) => {
                    call.end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
                        == callee.0
                }
                _ => false,
            }
        });
        // The kernel refuses a call with a prefix, as linkers leave them. What comes next runs as often.
        call.map(|call| ElfAddress(call.end))
    }

    /// Frees come first, and a function's return before its entry: nothing is seen to begin that is not seen to end.
    /// `new` is not probed, as a probe on its return would stand in the way of its exception.
    pub fn of_malloc(&self) -> Option<Places> {
        let [first, second, third] = [0, 1, 2].map(Operand::argument);
        let [
            free,
            delete,
            sized_delete,
            delete_all,
            sized_delete_all,
            sized_free,
            malloc,
            calloc,
            realloc,
            aligned,
            posix,
        ] = self
            .find([
                "free\0",
                "_ZdlPv\0",
                "_ZdlPvm\0",
                "_ZdaPv\0",
                "_ZdaPvm\0",
                "sdallocx\0",
                "malloc\0",
                "calloc\0",
                "realloc\0",
                "aligned_alloc\0",
                "posix_memalign\0",
            ])
            .map(|function| Some(function?.start));
        free.and(malloc)?;
        let sized = |bytes| Site { bytes, ..Site::default() };
        let releasing = Site { subject: first, ..Site::default() };
        let resizing = Site { subject: first, ..sized(second) };
        let mut places = Places::new();
        let mut add = |handler, function: Option<ElfAddress>, site| {
            if let Some(address) = function
                .filter(|&it| places.iter().all(|known| (known.0, known.1) != (handler, it)))
            {
                places.push((handler, address, site));
            }
        };
        for function in [delete, sized_delete, delete_all, sized_delete_all, sized_free, free] {
            add(Handler::Release, function, releasing);
        }
        add(Handler::Release, realloc, resizing);
        for (function, site) in [
            (posix, Site { result: first, ..sized(third) }),
            (aligned, sized(second)),
            (realloc, resizing),
            (calloc, Site { count: first, ..sized(second) }),
            (malloc, sized(first)),
        ] {
            add(Handler::Exit, function, site);
            add(Handler::Entry, function, site);
        }
        Some(places)
    }
}

/// Go tells its collector of the free bytes in each span that it takes, and of each large object.
pub fn of_go(table: &GoTable) -> Option<Places> {
    let update = table.function_named("runtime.(*gcControllerState).update")?;
    Some(vec![allocation(update.range.start, Operand::register(GO_SECOND_ARGUMENT))])
}
