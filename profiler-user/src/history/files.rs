//! The profiles that `view` has open. They have no time to select by.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;

use crate::format::input;
use crate::problem::usage;
use crate::profile::{Filter, Matchers, Profile, label};

const MAX_FILES: usize = 256;
const MAX_BYTES: usize = 4 << 30;

#[derive(Default)]
pub struct Files(RwLock<Vec<(String, Arc<Profile>)>>);

impl Files {
    /// Returns the value of its samples' `file` label: `name`, or a variant if that is taken.
    pub fn add(&self, name: &str, mut profile: Profile) -> Result<String> {
        let mut files = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let held: usize = files.iter().map(|(_, profile)| profile.heap_bytes()).sum();
        if files.len() >= MAX_FILES || held + profile.heap_bytes() > MAX_BYTES {
            let advice = "merge them with `pilotlight convert`, or start `view` with fewer";
            return Err(usage("`view` holds at most 256 files and 4 GiB of profiles", advice));
        }
        let variants = (2..).map(|number| format!("{name} ({number})"));
        let mut names = [name.to_owned()].into_iter().chain(variants);
        let name =
            names.find(|name| files.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
        profile.relabel(|_, _| Some(vec![(label::FILE.into(), name.clone())]));
        files.push((name.clone(), profile.into()));
        Ok(name)
    }

    pub fn names(&self) -> Vec<String> {
        let files = self.0.read().unwrap_or_else(PoisonError::into_inner);
        files.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The files in which `matchers` can find a sample.
    pub fn matching(&self, matchers: &Matchers) -> Vec<Arc<Profile>> {
        let has_match = |profile: &&Arc<Profile>| {
            let mut in_use =
                profile.label_sets().filter(|&labels| profile.label(labels, label::FILE).is_some());
            in_use.any(|labels| matchers.accept(profile.labels(labels)))
        };
        let files = self.0.read().unwrap_or_else(PoisonError::into_inner);
        files.iter().map(|(_, profile)| profile).filter(has_match).cloned().collect()
    }

    /// `part` picks what is needed of each file.
    pub fn merged(&self, filter: &Filter, part: impl Fn(&Profile, &Filter) -> Profile) -> Profile {
        let every_event = Filter { event: None, ..filter.clone() };
        let files = self.matching(&filter.matchers);
        let merged = input::merge(files.iter().map(|file| part(file, &every_event)).collect());
        match &filter.event {
            Some(event) => {
                merged.filtered(&Filter { event: Some(event.clone()), ..Filter::default() })
            }
            None => merged,
        }
    }
}
