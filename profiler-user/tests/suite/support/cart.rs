//! The `cart` workloads: one hot function, `price_cart`, with one hot line, in each language.

use super::scratch::Scratch;
use super::workload::{build_in, source};

/// Copies a workload's source into a folder, and builds it there as `cart`, or `cart-1.4.jar`.
pub fn build(files: &Scratch, file: &str) {
    let script = match file.rsplit('.').next() {
        Some("c") => "$CC -g -I$SOURCES $PWD/cart.c -o cart",
        Some("go") => "go build -o cart cart.go",
        Some("java") => "javac -d . Cart.java && jar cfe cart-1.4.jar com.shop.Cart com",
        _ => "",
    };
    build_in(files.folder(), &format!("cp -p $SOURCES/{file} .; {script}"));
}

/// The number and the text of the line that ends with this comment.
pub fn marked_line(file: &str, mark: &str) -> (u64, String) {
    let found = source(file)
        .lines()
        .zip(1..)
        .find(|(line, _)| line.ends_with(mark))
        .map(|(line, number)| (number, line.replace('\t', "    ")));
    found.unwrap()
}
