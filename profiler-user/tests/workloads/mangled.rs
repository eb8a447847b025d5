//! mangled-rust MS: burns in mangled::main > mangled::engine::Piston::fire.

mod engine {
    use std::hint::black_box;

    unsafe extern "C" {
        /// The process's CPU time in microseconds.
        safe fn clock() -> i64;
    }

    pub struct Piston {
        pub ms: i64,
    }

    impl Piston {
        #[inline(never)]
        pub fn fire(&self) {
            let end = clock() + self.ms * 1000;
            while clock() < end {
                for turn in 0..1_000_000 {
                    black_box(turn);
                }
            }
        }
    }
}

fn main() {
    let ms = std::env::args().nth(1).and_then(|ms| ms.parse().ok()).expect("MS is a number");
    let piston = engine::Piston { ms };
    piston.fire();
    // Keeps the call from becoming a jump.
    std::hint::black_box(&piston);
}
