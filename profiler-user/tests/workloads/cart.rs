// cart ROUNDS: prices carts.

#[inline(always)]
fn tax(total: u64, item: u64) -> u64 {
    (total * 31 + item) % 1_000_003
}

#[inline(never)]
fn price_cart(count: u64) -> u64 {
    let mut total = 0;
    for item in 0..count {
        total = tax(total, item); // hot
    }
    total
}

fn main() {
    for _ in 0..std::env::args().nth(1).unwrap().parse().unwrap() {
        std::hint::black_box(price_cart(std::hint::black_box(1_000_000)));
    }
}
