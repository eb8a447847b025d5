//! What is compiled only into the library.

mod allocator;
mod c_functions;
mod libc;
mod machine;
mod operators;
mod python;
mod sampling;
mod symbols;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    allocator::find();
    // A program with a `malloc` of its own may still call our other functions, but never our `free`.
    if symbols::is_ours(c"free") {
        operators::find();
        python::find();
        sampling::start(python::on_sample);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    libc::abort()
}
