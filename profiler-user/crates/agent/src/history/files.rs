//! The profiles that `view` has open. They have no time to select by.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;
use formats::{input, replay};
use model::{Event, Filter, Hiding, Matchers, Profile, label, usage};

const MAX_FILES: usize = 256;
const MAX_BYTES: usize = 4 << 30;

type Named = (String, Arc<Profile>);

pub struct Files {
    /// How perf.data is read, also when it comes later.
    pub recordings: replay::Options,
    hiding: Hiding,
    open: RwLock<Vec<Named>>,
}

impl Files {
    pub fn new(recordings: replay::Options, hiding: Hiding) -> Self {
        Self { recordings, hiding, open: RwLock::default() }
    }

    /// Returns the value of its samples' `file` label: `name`, or a variant if that is taken.
    pub fn add(&self, name: &str, mut profile: Profile) -> Result<String> {
        let mut files = self.open.write().unwrap_or_else(PoisonError::into_inner);
        let held: usize = files.iter().map(|(_, profile)| profile.heap_bytes()).sum();
        if files.len() >= MAX_FILES || held + profile.heap_bytes() > MAX_BYTES {
            let advice = "merge them with `pilotlight convert`, or start `view` with fewer";
            return Err(usage("`view` holds at most 256 files and 4 GiB of profiles", advice));
        }
        let variants = (2..).map(|number| format!("{name} ({number})"));
        let mut names = [name.to_owned()].into_iter().chain(variants);
        let name =
            names.find(|name| files.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
        profile.tell_namesakes_apart();
        profile.hide(self.hiding);
        profile.relabel(|_, _| Some(vec![(label::FILE.into(), name.clone())]));
        files.push((name.clone(), profile.into()));
        Ok(name)
    }

    pub fn names(&self) -> Vec<String> {
        let files = self.open.read().unwrap_or_else(PoisonError::into_inner);
        files.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Each file's name, and those of its events.
    pub fn events(&self) -> Vec<(String, Vec<String>)> {
        let files = self.open.read().unwrap_or_else(PoisonError::into_inner);
        let events = |file: &Profile| file.events().map(|(_, event)| event.name.clone()).collect();
        files.iter().map(|(name, file)| (name.clone(), events(file))).collect()
    }

    /// The files in which `matchers` can find a sample.
    pub fn matching(&self, matchers: &Matchers) -> Vec<Named> {
        let has_match = |(_, profile): &&Named| {
            let mut in_use =
                profile.label_sets().filter(|&labels| profile.label(labels, label::FILE).is_some());
            in_use.any(|labels| matchers.accept(profile.labels(labels)))
        };
        let files = self.open.read().unwrap_or_else(PoisonError::into_inner);
        files.iter().filter(has_match).cloned().collect()
    }

    /// The totals of every file that matches, whatever it holds.
    pub fn summary(&self, filter: &Filter) -> Profile {
        let files = self.matching(&filter.matchers);
        input::merge(files.iter().map(|(_, file)| file.summary().filtered(filter)).collect())
    }

    /// The sum of the files that hold the chosen event, or else the main one. A warning names the rest.
    pub fn merged(&self, filter: &Filter) -> Profile {
        let files = self.matching(&filter.matchers);
        let events = || files.iter().flat_map(|(_, file)| file.events()).map(|(_, event)| event);
        let chosen = match &filter.event {
            Some(name) => events().find(|event| event.name == *name),
            None => events().find(|event| event.is_cpu()).or(events().next()),
        };
        let Some(chosen) = chosen else { return Profile::default() };
        let is_chosen = |event: &Event| event.name == chosen.name && event.unit == chosen.unit;
        let (added, others): (Vec<&Named>, Vec<&Named>) =
            files.iter().partition(|(_, file)| file.events().any(|(_, event)| is_chosen(event)));
        let mut sum = input::merge(added.iter().map(|(_, file)| file.filtered(filter)).collect());
        if !others.is_empty() {
            let (event, others) = (&chosen.name, listed(&others));
            sum.warnings.push(format!("left out, for holding other events than {event}: {others}"));
        }
        if chosen.is_bare() && added.len() > 1 {
            sum.warnings.push(format!(
                "folded text does not say what it counts; this sum holds only if these count the same: {}",
                listed(&added)
            ));
        }
        sum
    }
}

fn listed(files: &[&Named]) -> String {
    let names: Vec<_> = files.iter().map(|(name, _)| &**name).collect();
    model::text::shortened(&names.join(", "), 200).into()
}
