//! Profiles in files, added up.

use std::path::PathBuf;

use agent::Files;
use anyhow::Result;
use formats::{input, replay};
use model::{Filter, Profile, usage};

use super::recordings::Recordings;

pub fn read(paths: &[PathBuf], recordings: &Recordings) -> Result<Profile> {
    let options = recordings.options()?;
    let profiles = paths.iter().map(|path| replay::read_file(path, &options));
    Ok(input::merge(profiles.collect::<Result<_>>()?))
}

/// Each sample has its file's path as the label `file`.
pub fn read_apart(paths: &[PathBuf], recordings: &Recordings) -> Result<Files> {
    let files = Files::new(recordings.options()?, Default::default());
    for path in paths {
        files.add(&path.to_string_lossy(), replay::read_file(path, &files.recordings)?)?;
    }
    Ok(files)
}

pub fn title(paths: &[PathBuf]) -> String {
    let names: Vec<_> =
        paths.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
    model::text::shortened(&names.join(", "), 100).into()
}

/// Keeps every label.
pub fn narrowed(mut profile: Profile, filter: &Filter) -> Result<Profile> {
    if let Some(name) = &filter.event
        && profile.event_named(name).is_none()
    {
        let known: Vec<_> = profile.events().map(|(_, event)| &*event.name).collect();
        let cause = format!("the input has no event `{name}`");
        return Err(usage(cause, format!("one of {}", known.join(", "))));
    }
    if filter.event.is_some() || !filter.matchers.text().is_empty() {
        profile = profile.filtered(&Filter { labels: Default::default(), ..filter.clone() });
    }
    if profile.is_empty() {
        log::warn!("no samples are in the input, or none match");
    }
    Ok(profile)
}
