//! Finds source files that import each other, directly or through others. Between crates the
//! compiler sees to that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Of a module or an item, from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name from a `use` stands for, as it was written.
    imports: BTreeMap<String, Segments>,
    /// All paths in the file but those of `pub use`, which only pass an item on.
    paths: Vec<Segments>,
}

struct Crate(BTreeMap<Segments, Module>);

/// Each circle among the files under `root`, a crate's `lib.rs` or `main.rs`, as its imports.
pub fn find(root: &Path) -> io::Result<Vec<String>> {
    let mut sources = BTreeMap::new();
    read(root.into(), Vec::new(), &mut sources)?;
    Ok(circles(sources))
}

fn read(file: PathBuf, at: Segments, into: &mut BTreeMap<Segments, String>) -> io::Result<()> {
    let text = fs::read_to_string(&file)?;
    let is_folder_s_own = at.is_empty() || file.ends_with("mod.rs");
    let folder = if is_folder_s_own { file.with_file_name("") } else { file.with_extension("") };
    let declared = text.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    for name in declared.filter(|name| *name != "tests") {
        let files = [folder.join(name).with_extension("rs"), folder.join(name).join("mod.rs")];
        if let Some(child) = files.into_iter().find(|file| file.exists()) {
            read(child, [&at[..], &[name.into()]].concat(), into)?;
        }
    }
    into.insert(at, text);
    Ok(())
}

fn circles(sources: BTreeMap<Segments, String>) -> Vec<String> {
    let all = Crate(sources.into_iter().map(|(at, text)| (at, Module::parse(&text))).collect());
    let mut imports = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for (at, module) in &all.0 {
        for path in &module.paths {
            if let Some(home) = all.home_of(at, path).filter(|home| home != at) {
                let items = imports.entry(at.clone()).or_default().entry(home).or_default();
                items.extend(path.last());
            }
        }
    }
    let reaches = |from: &Segments, goal: &Segments| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(at) = next.pop() {
            next.extend(
                imports.get(at).into_iter().flatten().map(|it| it.0).filter(|it| seen.insert(*it)),
            );
        }
        seen.contains(goal)
    };
    let edges =
        imports.iter().flat_map(|(from, to)| to.iter().map(move |(to, items)| (from, to, items)));
    let line = |(from, to, items): (&Segments, &Segments, _)| {
        format!("crate::{} → crate::{}: {items:?}", from.join("::"), to.join("::"))
    };
    edges.filter(|(from, to, _)| reaches(to, from)).map(line).collect()
}

impl Crate {
    /// The module that defines what `path` names in the module `at`. Absent for other crates' items.
    fn home_of(&self, at: &Segments, path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(at.clone()) };
        let child = [&at[..], std::slice::from_ref(first)].concat();
        match (&**first, self.0[at].imports.get(first)) {
            ("crate", _) => self.home_of(&Vec::new(), rest),
            ("super", _) => self.home_of(&at.split_last()?.1.to_vec(), rest),
            ("self", _) => self.home_of(at, rest),
            _ if self.0.contains_key(&child) => self.home_of(&child, rest),
            (_, Some(import)) if import[0] == *first => None,
            (_, Some(import)) => {
                let is_ours = ["crate", "super", "self"].contains(&&*import[0])
                    || self.0.contains_key(&[&at[..], &import[..1]].concat());
                is_ours.then(|| self.home_of(at, &[import, rest].concat()))?
            }
            (_, None) => Some(at.clone()),
        }
    }
}

impl Module {
    fn parse(text: &str) -> Self {
        let code = text.split("mod tests {").next().unwrap_or_default();
        let code = code.lines().map(|line| line.split("//").next().unwrap_or_default());
        let code = code.collect::<Vec<_>>().join(" ").replace("::", "/");
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let spaced: String =
            code.chars().map(|c| if is_word(c) { c.into() } else { format!(" {c} ") }).collect();
        let words: Vec<_> = spaced.split_whitespace().collect();
        let (mut module, mut rest) = (Self::default(), &words[..]);
        while let Some(&first) = rest.first() {
            let is_passed_on = matches!(rest, ["pub", "use", ..] | ["pub", "(", _, ")", "use", ..]);
            if is_passed_on || first == "use" {
                rest = &rest[rest.iter().position(|word| *word == "use").unwrap_or(0) + 1..];
                for (name, path) in tree(&mut rest, Vec::new()) {
                    module.paths.extend((!is_passed_on).then(|| path.clone()));
                    module.imports.insert(name, path);
                }
            } else if first == "." || (first == "mod" && rest.len() > 1) {
                rest = &rest[2.min(rest.len())..];
            } else {
                let paths = tree(&mut rest, Vec::new()).into_iter().map(|(_, path)| path);
                // A lone word in lower case is mostly a variable.
                module.paths.extend(
                    paths.filter(|path| path.len() > 1 || first.starts_with(char::is_uppercase)),
                );
            }
        }
        module
    }
}

/// Takes `a::b`, `a as c` or `a::{b, c::d}`, and gives each path with the name that it binds.
fn tree(words: &mut &[&str], mut path: Segments) -> Vec<(String, Segments)> {
    match *words {
        ["{", rest @ ..] if !path.is_empty() => {
            let mut all = Vec::new();
            *words = rest;
            while let [next, rest @ ..] = *words {
                match *next {
                    "}" => break,
                    "," => *words = rest,
                    _ => all.extend(tree(words, path.clone())),
                }
            }
            *words = words.get(1..).unwrap_or_default();
            all
        }
        [first, "/", rest @ ..] => {
            path.push((*first).into());
            *words = rest;
            tree(words, path)
        }
        [last, rest @ ..] => {
            path.extend((*last != "self" || path.is_empty()).then(|| (*last).into()));
            let (name, rest) = match rest {
                ["as", name, rest @ ..] => ((*name).into(), rest),
                _ => (path[path.len() - 1].clone(), rest),
            };
            *words = rest;
            vec![(name, path)]
        }
        [] => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn circles_are_found_through_groups_parents_and_what_is_passed_on() {
        for (root, a, b, imports_in_circles) in [
            ("", "use crate::b::B;", "", 0),
            ("", "use crate::b::{B, C};", "fn f() { super::a::g() }", 2),
            ("pub use a::A;", "use super::b;", "use crate::A;", 2),
            ("pub use a::A; struct R;", "use super::R;", "", 0),
            ("pub use a::A; struct R(A);", "use super::R;", "", 2),
            ("", "use crate::b::B;", "// crate::a::A", 0),
            ("", "use crate::b::B;", "#[cfg(test)]\nmod tests { use crate::a::A; }", 0),
        ] {
            let files = [(vec![], root), (vec!["a".into()], a), (vec!["b".into()], b)];
            let found = circles(files.map(|(at, text)| (at, text.to_owned())).into());
            assert_eq!(found.len(), imports_in_circles, "{found:?}: {root} | {a} | {b}");
        }
    }
}
