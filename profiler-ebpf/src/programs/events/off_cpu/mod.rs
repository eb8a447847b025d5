//! Time off the CPU. As a thread leaves, the length of its wait is not known. So its stack goes out
//! then, by lot, and a small record when it is back. A long wait that lost the draw gets its stack late.

mod late;
mod state;
mod switch;
mod waker;
