//! The lines of a text file, however it was saved.

/// Each with its number, and without its line ending.
pub fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    // Joined files keep their marks, and old editors end a file with Ctrl-Z.
    let is_mark = |c: char| matches!(c, '\u{feff}' | '\u{1a}');
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(lines.map(move |line| line.trim_matches(is_mark)))
}

/// The first few that are neither blank nor comments, by which a format is known.
pub fn opening(text: &str) -> impl Iterator<Item = &str> + Clone {
    let has_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    numbered(text).map(|(_, line)| line).filter(has_content).take(8)
}

/// For a message.
pub fn quoted(line: &str) -> String {
    format!("`{}`", model::text::shortened(line.trim(), 80))
}
