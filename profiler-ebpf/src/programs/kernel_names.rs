//! Has the kernel name its own code. It is never attached: user space runs it.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::record::KernelName;

#[map]
static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

static FORMAT: [u8; 4] = *b"%ps\0";

#[unsafe(link_section = "raw_tp/confirm")]
#[unsafe(no_mangle)]
fn name_kernel_code(context: *const u64) -> u32 {
    let Some(name) = KERNEL_NAME.get_ptr_mut(0) else { return 0 };
    // SAFETY: user space passes one word. The sizes are those of the name and of that word.
    unsafe {
        let (mut address, bytes) = (context.read_volatile(), size_of::<KernelName>() as u32);
        (helpers::bpf_snprintf(name.cast(), bytes, FORMAT.as_ptr().cast(), &raw mut address, 8) > 0)
            .into()
    }
}
