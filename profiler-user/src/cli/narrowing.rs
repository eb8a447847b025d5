//! The options by which `query` and `convert` narrow and split a profile.

use model::{Filter, KeptLabels, Matchers};

#[derive(clap::Args)]
pub struct Narrowing {
    /// Prometheus matchers, such as 'service_name="api",comm=~"worker.*"'
    #[arg(long = "match", value_name = "MATCHERS", help_heading = "Selection")]
    pub matchers: Option<Matchers>,
    /// Keep only this event
    #[arg(short, long, value_name = "NAME", help_heading = "Selection")]
    pub event: Option<String>,
    /// Split by this label, whose value becomes the first frame. Repeatable
    #[arg(long, value_name = "LABEL", value_delimiter = ',', help_heading = "Selection")]
    pub group_by: Vec<String>,
}

impl Narrowing {
    pub fn drops_samples(&self) -> bool {
        self.matchers.is_some() || self.event.is_some()
    }

    pub fn filter(&self, labels: KeptLabels) -> Filter {
        let matchers = self.matchers.clone().unwrap_or_default();
        Filter { matchers, event: self.event.clone(), labels }
    }
}
