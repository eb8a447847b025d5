//! Reads the arguments of a probe.

use core::ffi::c_void;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::events::memory::{MAX_SITES, Operand, Settings, Site, SiteKey};

use crate::maps::atomic_add;
use crate::task;
use crate::user_memory::read_word;

#[unsafe(no_mangle)]
pub static MEMORY: Settings = Settings { event: 0 };

#[map]
static SITES: HashMap<SiteKey, Site> = HashMap::with_max_entries(MAX_SITES, 0);

/// A probe's context.
#[derive(Clone, Copy)]
pub struct Probed(u64);

impl Probed {
    #[inline(always)]
    pub fn at(context: *mut c_void) -> Self {
        Self(task::address_of(context))
    }

    #[inline(always)]
    pub fn register(self, index: usize) -> u64 {
        task::register_at(self.0, index)
    }

    /// Counts the hit.
    #[inline(always)]
    pub fn site(self, pid: u32) -> Option<Site> {
        let key = SiteKey { pid: pid.into(), address: self.register(Registers::IP) };
        let site = SITES.get_ptr_mut(key)?;
        // SAFETY: the map's value outlives the program, and only `hits` changes.
        unsafe {
            atomic_add(&raw mut (*site).hits, 1);
            Some(*site)
        }
    }

    #[inline(always)]
    pub fn read(self, operand: Operand) -> u64 {
        operand_value(self.0, bytemuck::must_cast(operand))
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn operand_value(registers: u64, operand: u64) -> u64 {
    let Operand { kind, register, unused_bits, number } = bytemuck::must_cast(operand);
    let register = task::register_at(registers, register.into());
    let value = match kind {
        Operand::REGISTER => register,
        Operand::IN_MEMORY => read_word(register.wrapping_add_signed(number.into())),
        _ => number as u64,
    };
    value & u64::MAX >> (unused_bits % 64)
}
