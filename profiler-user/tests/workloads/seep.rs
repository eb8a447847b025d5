//! seep ROUNDS: in each round, `leak` keeps 200 bytes and `churn` frees 4,000 at once.

use std::hint::black_box;

#[inline(never)]
fn leak() {
    black_box(vec![1u8; black_box(200)].leak());
}

#[inline(never)]
fn churn() {
    black_box(vec![1u8; black_box(4000)]);
}

fn main() {
    for _ in 0..std::env::args().nth(1).unwrap().parse().unwrap() {
        leak();
        churn();
    }
}
