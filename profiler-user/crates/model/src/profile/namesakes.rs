//! Keeps apart a script's functions that share a name and a file's base name, such as `<module>` in
//! the `__init__.py` of two packages. They get as much of their paths as tells them apart.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Profile;
use super::frame::Frame;

/// `c.py`, `b/c.py`, and so on up to the whole path.
fn endings(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]).chain([path])
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A frame whose name ends with some of its file's path, as `run (app.py)` does.
struct Scripted<'a> {
    function: &'a str,
    file: &'a str,
}

impl Scripted<'_> {
    fn name_with(&self, ending: &str) -> String {
        format!("{} ({ending})", self.function)
    }
}

impl Profile {
    fn scripted(&self, frame: &Frame) -> Option<Scripted<'_>> {
        let (name, file) = (self.string(frame.name).strip_suffix(')')?, self.string(frame.file));
        let function = endings(file).find_map(|end| name.strip_suffix(end)?.strip_suffix(" ("))?;
        Some(Scripted { function, file })
    }

    /// Each name that [`tell_apart`] could give the frame.
    pub(super) fn possible_names(&self, frame: &Frame) -> impl Iterator<Item = String> {
        let scripted = self.scripted(frame).into_iter();
        scripted.flat_map(|it| endings(it.file).map(move |ending| it.name_with(ending)))
    }

    fn scripts(&self) -> BTreeSet<&str> {
        self.frames().filter_map(|frame| Some(self.scripted(frame)?.file)).collect()
    }

    pub fn tell_namesakes_apart(&mut self) {
        tell_apart(std::slice::from_mut(self));
    }

    /// Gives scripts the paths that they have in `other`, where the folder that holds them has
    /// moved, as between two checkouts or two releases.
    pub fn follow_moved_scripts(&mut self, other: &Profile) {
        let (own, theirs) = (self.scripts(), other.scripts());
        let has_folder = |paths: &BTreeSet<&str>, folder: &str| {
            let first = paths.range(folder..).next();
            !folder.is_empty() && first.is_some_and(|path| path.starts_with(folder))
        };
        let by_ending: HashMap<&str, &str> = (theirs.difference(&own))
            .flat_map(|&path| endings(path).map(move |ending| (ending, path)))
            .collect();
        let moved = |path: &str| {
            let (ending, new) =
                endings(path).rev().find_map(|ending| by_ending.get_key_value(ending))?;
            let [from, to] = [path, new].map(|path| &path[..path.len() - ending.len()]);
            (!has_folder(&theirs, from) && !has_folder(&own, to)).then(|| (*new).to_owned())
        };
        let moves: HashMap<_, _> =
            own.difference(&theirs).filter_map(|&path| Some((path, moved(path)?))).collect();
        let change = |frame: &Frame| {
            let scripted = self.scripted(frame)?;
            let path = moves.get(scripted.file)?;
            Some([scripted.name_with(base_name(path)), path.clone()])
        };
        self.rename_frames(self.frames().map(change).collect());
    }
}

/// Names each function alike in all of the profiles.
pub fn tell_apart(profiles: &mut [Profile]) {
    let mut namesakes = BTreeMap::<_, BTreeSet<&str>>::new();
    for profile in &*profiles {
        for Scripted { function, file } in profile.frames().filter_map(|it| profile.scripted(it)) {
            namesakes.entry((function, base_name(file))).or_default().insert(file);
        }
    }
    let mut owners = HashMap::<_, usize>::default();
    for ((function, _), files) in &namesakes {
        for ending in files.iter().flat_map(|file| endings(file)) {
            *owners.entry((*function, ending)).or_default() += 1;
        }
    }
    let change = |profile: &Profile, frame: &Frame| {
        let scripted = profile.scripted(frame)?;
        let is_unique = |ending: &&str| owners.get(&(scripted.function, *ending)) == Some(&1);
        let name =
            scripted.name_with(endings(scripted.file).find(is_unique).unwrap_or(scripted.file));
        (name != profile.string(frame.name)).then(|| [name, scripted.file.to_owned()])
    };
    let changes: Vec<Vec<_>> = (profiles.iter())
        .map(|profile| profile.frames().map(|frame| change(profile, frame)).collect())
        .collect();
    std::iter::zip(profiles, changes).for_each(|(profile, changes)| profile.rename_frames(changes));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, SampleKey, Value};

    fn running(paths: &[&str]) -> Profile {
        let mut profile = Profile::default();
        let event = profile.intern_event(&Event::cpu(100));
        for path in paths {
            let name = profile.intern(&format!("run ({})", base_name(path)));
            let file = profile.intern(path);
            let frame = profile.intern_frame(Frame { name, file, ..Frame::default() });
            let key = SampleKey {
                event,
                labels: Default::default(),
                stack: profile.intern_stack(&[frame]),
            };
            profile.add(key, Value { samples: 1, weight: 1 });
        }
        profile
    }

    fn names(profile: &Profile) -> Vec<&str> {
        profile.functions(Default::default()).iter().map(|function| function.name).collect()
    }

    #[test]
    fn only_namesakes_get_more_of_their_paths_and_lose_it_when_they_are_alone_again() {
        let mut profile = running(&["/a/x/app.py", "/b/x/app.py", "/lib/flask/app.py", "/a/db.py"]);
        profile.tell_namesakes_apart();
        let apart = ["run (a/x/app.py)", "run (b/x/app.py)", "run (db.py)", "run (flask/app.py)"];
        assert_eq!(names(&profile), apart);
        let mut alone = profile.focused(&regex::Regex::new("flask").unwrap());
        alone.tell_namesakes_apart();
        assert_eq!(names(&alone), ["run (app.py)"]);
    }

    #[test]
    fn script_follows_its_folder_but_never_becomes_its_neighbour() {
        for (before, after, expected) in [
            (
                &["/v1/app.py", "/lib/app.py"][..],
                &["/v2/app.py", "/lib/app.py"][..],
                "run (v2/app.py)",
            ),
            (&["/v1/a/v.py", "/v1/b/v.py"], &["/v2/b/v.py", "/v2/a/v.py"], "run (a/v.py)"),
            (&["/s/a/v.py", "/s/b/x.py"], &["/s/b/v.py", "/s/b/x.py"], "run (a/v.py)"),
        ] {
            let mut sides = [running(before), running(after)];
            sides[0].follow_moved_scripts(&running(after));
            tell_apart(&mut sides);
            assert!(names(&sides[0]).contains(&expected), "{:?}", names(&sides[0]));
        }
    }
}
