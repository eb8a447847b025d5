//! pilotlight as it is shipped, on a whole machine. `cargo xtask machine` runs these.

mod daemon_set;
mod package;
