//! The options by which commands narrow and split a profile.

use model::{Filter, KeptLabels, Matchers, Profile, user_regex};

#[derive(clap::Args)]
pub struct Narrowing {
    /// Prometheus matchers, such as 'service_name="api",comm=~"worker.*"'
    #[arg(long = "match", value_name = "MATCHERS", help_heading = "Selection")]
    pub matchers: Option<Matchers>,
    /// Keep only this event
    #[arg(short, long, value_name = "NAME", help_heading = "Selection")]
    pub event: Option<String>,
    /// Only stacks that hold a matching function
    #[arg(long, value_name = "REGEX", value_parser = user_regex, help_heading = "Selection")]
    pub focus: Option<regex::Regex>,
    /// Split by this label, whose value becomes the first frame. Repeatable
    #[arg(long, value_name = "LABEL", value_delimiter = ',', help_heading = "Selection")]
    pub group_by: Vec<String>,
}

impl Narrowing {
    pub fn drops_samples(&self) -> bool {
        self.matchers.is_some() || self.event.is_some() || self.focus.is_some()
    }

    pub fn focused(&self, profile: Profile) -> Profile {
        let Some(focus) = &self.focus else { return profile };
        let focused = profile.focused(focus);
        if focused.is_empty() && !profile.is_empty() {
            log::warn!("no sampled function matches `{focus}`");
        }
        focused
    }

    pub fn filter(&self, labels: KeptLabels) -> Filter {
        let matchers = self.matchers.clone().unwrap_or_default();
        Filter { matchers, event: self.event.clone(), labels, ..Filter::default() }
    }
}
