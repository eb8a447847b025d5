//! Finds a function in the loaded files, in the loader's order. `dlsym` would allocate, spoil what
//! `dlerror` has to tell, and need a library that a program may not have.

use core::ffi::{CStr, c_char, c_int, c_void};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const HIDDEN_VERSION: u16 = 0x8000;
const STT_GNU_IFUNC: u8 = 10;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct File {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_bytes: usize,
    bytes: usize,
    alignment: usize,
}

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    bytes: usize,
}

struct Search<'a> {
    name: &'a CStr,
    has_begun: bool,
    found: usize,
}

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&File, usize, *mut c_void) -> c_int,
        search: *mut c_void,
    ) -> c_int;
    safe fn getauxval(kind: usize) -> usize;
}

/// The first function of that name, or else the first in the files that follow ours. 0 if there is none.
pub fn find(name: &CStr, is_first: bool) -> usize {
    let mut search = Search { name, has_begun: is_first, found: 0 };
    // SAFETY: `visit` gets `search` back.
    unsafe { dl_iterate_phdr(visit, (&raw mut search).cast()) };
    search.found
}

/// Whether calls of a function that we have come to us.
pub fn is_ours(name: &CStr) -> bool {
    unsafe extern "C" {
        /// The linker puts these before and after our code.
        static __ehdr_start: [u8; 0];
        static __start_pilotlight_next: [u8; 0];
    }
    ((&raw const __ehdr_start).addr()..(&raw const __start_pilotlight_next).addr())
        .contains(&find(name, true))
}

extern "C" fn visit(file: &File, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: it is the one that `find` has passed.
    let search = unsafe { &mut *search.cast::<Search>() };
    // SAFETY: the loader describes a file that it has mapped, and whose tables it uses itself.
    unsafe {
        let segments = core::slice::from_raw_parts(file.segments, file.segment_count.into());
        let holds_us = |it: &Segment| {
            it.kind == PT_LOAD
                && (visit as *const () as usize).wrapping_sub(file.base + it.address) < it.bytes
        };
        if !search.has_begun {
            search.has_begun = segments.iter().any(holds_us);
        } else if let Some(dynamic) = segments.iter().find(|segment| segment.kind == PT_DYNAMIC) {
            search.found =
                look_up(file.base, (file.base + dynamic.address) as _, search.name).unwrap_or(0);
        }
    }
    (search.found != 0).into()
}

/// # Safety
/// `dynamic` must be the dynamic section of the file that is loaded at `base`.
unsafe fn look_up(base: usize, dynamic: *const [usize; 2], name: &CStr) -> Option<usize> {
    const AT_HWCAP: usize = 16;
    // SAFETY: all follows the file's own tables, as the ELF specification and GNU's hash table have them.
    unsafe {
        let table = |tag| {
            let mut entries =
                (0..).map(|index| *dynamic.add(index)).take_while(|entry| entry[0] != 0);
            // glibc moves these addresses in place, and musl does not.
            entries
                .find(|entry| entry[0] == tag)
                .map(|[_, address]| if address < base { base + address } else { address })
        };
        let (symbols, strings) =
            (table(DT_SYMTAB)? as *const Symbol, table(DT_STRTAB)? as *const c_char);
        let is_it = |&index: &usize| {
            let symbol = &*symbols.add(index);
            symbol.section != 0
                && CStr::from_ptr(strings.add(symbol.name as usize)) == name
                && table(DT_VERSYM).is_none_or(|versions| {
                    *(versions as *const u16).add(index) & HIDDEN_VERSION == 0
                })
        };
        let index = match table(DT_GNU_HASH) {
            Some(hashes) => with_gnu_hash(hashes as _, name).find(is_it),
            None => (1..*(table(DT_HASH)? as *const u32).add(1) as usize).find(is_it),
        };
        let symbol = &*symbols.add(index?);
        let address = base + symbol.value;
        let resolve = || {
            core::mem::transmute::<usize, extern "C" fn(usize) -> usize>(address)(getauxval(
                AT_HWCAP,
            ))
        };
        Some(if symbol.info & 0xf == STT_GNU_IFUNC { resolve() } else { address })
    }
}

/// The symbols whose names have the same bucket.
///
/// # Safety
/// `table` must be a GNU hash table.
unsafe fn with_gnu_hash(table: *const u32, name: &CStr) -> impl Iterator<Item = usize> {
    let hash = name
        .to_bytes()
        .iter()
        .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: it has a header of four words, a filter, the buckets, and a word for each hashed symbol.
    let word = move |index: usize| unsafe { *table.add(index) as usize };
    let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let first = (hash as usize)
        .checked_rem(bucket_count)
        .map(|bucket| word(buckets + bucket))
        .filter(|&index| index >= first_hashed.max(1));
    core::iter::successors(first, move |&index| {
        (word(buckets + bucket_count + index - first_hashed) & 1 == 0).then_some(index + 1)
    })
}
