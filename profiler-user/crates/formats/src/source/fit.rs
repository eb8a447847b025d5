//! Whether a text can be the one that a function was built from.

use model::Listing;

/// The name that its declaration has, unless the language made one up.
fn declared_name(function: &str) -> Option<&str> {
    let mut depth = 0i32;
    let mut is_outside = |c: char| {
        depth += i32::from("<[".contains(c)) - i32::from(">]".contains(c));
        depth == 0
    };
    // Go has `pkg.(*Type).Method`; C++ has its parameters in brackets, and a script its file.
    let is_end =
        |&(at, c): &(usize, char)| is_outside(c) && c == '(' && !function[..at].ends_with('.');
    let end = function.char_indices().find(is_end).map_or(function.len(), |(at, _)| at);
    let name = function[..end].trim_end().rsplit(['.', ':', ' ']).next()?;
    // Ruby names a block after the method that it is in.
    let is_made_up = function.contains(" in ")
        || name.starts_with("operator")
        || name.ends_with(|c: char| c.is_ascii_digit());
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_plain && !is_made_up).then_some(name)
}

/// Why it cannot, if so.
pub fn misfit(text: &str, function: &str, listing: &Listing) -> Option<String> {
    /// A class file has the line of the first statement, and not of the declaration above it.
    const JVM_REACH: usize = 20;
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let comment = if [".py", ".rb", ".pl", ".pm"].iter().any(|it| listing.file.ends_with(it)) {
        "#"
    } else {
        "//"
    };
    for &line in listing.lines.keys().filter(|&&line| line != 0) {
        match lines.get(line as usize - 1) {
            None => return Some(format!("it has no line {line}")),
            Some(text) if text.is_empty() || text.starts_with(comment) => {
                return Some(format!("its line {line} has no code"));
            }
            Some(_) => {}
        }
    }
    let (name, start) = (declared_name(function)?, (listing.start_line as usize).checked_sub(1)?);
    let is_of_jvm = listing.module[0].is_empty()
        && [".java", ".kt", ".scala"].iter().any(|it| listing.file.ends_with(it));
    let near = lines
        .get(start.saturating_sub(if is_of_jvm { JVM_REACH } else { 0 })..=start)
        .unwrap_or_default();
    // Python starts a function at its first decorator.
    let declared = match near {
        [decorator] if decorator.starts_with('@') => {
            lines[start..].iter().find(|line| line.contains("def ")).map(std::slice::from_ref)
        }
        _ => Some(near),
    };
    let is_there = declared.is_some_and(|lines| lines.iter().any(|line| line.contains(name)));
    (!is_there).then(|| format!("`{name}` does not start at its line {}", listing.start_line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_name_is_found_in_every_language_s_spelling() {
        for (function, expected) in [
            ("Cart.total (shop/cart.py)", Some("total")),
            ("example.com/shop.(*Cart).Total", Some("Total")),
            ("main.serve.func1", None),
            ("shop::Cart<void (*)(int)>::total(int) const", Some("total")),
            ("<shop::Cart as core::ops::Drop>::drop", Some("drop")),
            ("shop::total::{{closure}}", None),
            ("com.shop.Cart.lambda$total$0", None),
            ("<module> (app.py)", None),
            ("block (2 levels) in Shop.open (shop.rb)", None),
            ("Shop::open (shop.php)", Some("open")),
            ("(anonymous) (app.js)", None),
        ] {
            assert_eq!(declared_name(function), expected, "{function}");
        }
    }

    #[test]
    fn text_that_has_moved_does_not_fit() {
        let listing = Listing {
            file: "a.py",
            module: [""; 2],
            start_line: 2,
            lines: [(4, Default::default())].into(),
        };
        for (text, expected) in [
            ("import a\r\n@route\r\ndef total():\r\n    work()\r\n", None),
            (
                "import a\n@route\ndef other():\n    work()\n",
                Some("`total` does not start at its line 2"),
            ),
            (
                "import a\nimport b\n@route\ndef total():\n    work()\n",
                Some("`total` does not start at its line 2"),
            ),
            (
                "import a\n@route\ndef total():\n    # new\n    work()\n",
                Some("its line 4 has no code"),
            ),
            ("import a\n", Some("it has no line 4")),
        ] {
            assert_eq!(misfit(text, "total (a.py)", &listing).as_deref(), expected);
        }
    }
}
