//! Memory: sampled blocks and their frees, the size of each process, and kills for lack of it.

mod blocks;
mod calls;
mod kills;
mod sites;
mod sizes;
