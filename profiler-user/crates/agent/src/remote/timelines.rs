//! Adds up the timelines of many agents.

use foldhash::HashMap;
use model::label::OTHER;
use model::text::shortened;

use super::client::Failure;
use super::remarks::{Missing, Remarks};
use crate::history::{Chart, Series, Timeline};

/// Agents of other events or steps make sums of their own, so that the first to answer decides nothing.
const MAX_SUMS: usize = 8;
const MAX_VALUE: f64 = 1e30;
const MAX_NAME_BYTES: usize = 2048;

struct Sum {
    agents: Vec<String>,
    /// Without its series.
    timeline: Timeline,
    by_name: HashMap<String, Vec<f64>>,
}

impl Sum {
    fn takes(&self, other: &Timeline) -> bool {
        let steps = |it: &Timeline| (it.start_ms, it.step_ms, it.sampled_ms.len());
        let has_both = !self.by_name.is_empty() && !other.series.is_empty();
        steps(&self.timeline) == steps(other) && !(has_both && self.timeline.event != other.event)
    }

    fn add(&mut self, other: Timeline) {
        let sum = &mut self.timeline;
        if self.by_name.is_empty() {
            (sum.event, sum.unit, sum.is_level) = (other.event, other.unit, other.is_level);
        }
        sum.kills.extend(other.kills);
        sum.kills.sort();
        sum.kills.drain(..sum.kills.len().saturating_sub(Timeline::MAX_KILLS));
        // Hosts run side by side, so a step lasts as long as its longest host ran.
        for (sum, ms) in std::iter::zip(&mut sum.sampled_ms, other.sampled_ms) {
            *sum = sum.max(ms);
        }
        other
            .deploys
            .into_iter()
            .take(Timeline::MAX_KILLS)
            .for_each(|it| it.join(&mut sum.deploys));
        for Series { name, values } in other.series {
            let name = shortened(&name, MAX_NAME_BYTES);
            let is_tracked = self.by_name.len() < Timeline::MAX_TRACKED_SERIES
                || self.by_name.contains_key(&*name);
            let sums = self.by_name.entry(if is_tracked { &name } else { OTHER }.into());
            let sums = sums.or_insert_with(|| vec![0.0; sum.sampled_ms.len()]);
            std::iter::zip(sums, values)
                .for_each(|(sum, value)| *sum += value.clamp(0.0, MAX_VALUE));
        }
    }
}

#[derive(Default)]
pub struct Sums {
    all: Vec<Sum>,
    remarks: Remarks,
}

fn misfit() -> Failure {
    Failure::unusable("it has another event or other steps; choose an event")
}

impl Sums {
    pub fn add(
        &mut self,
        agent: &str,
        mut timeline: Timeline,
        chart: Chart,
    ) -> Result<(), Failure> {
        if timeline.sampled_ms.len() > chart.points + 2 || timeline.series.len() > chart.max_series
        {
            return Err(Failure::unusable("it is larger than was asked for"));
        }
        let index = self.all.iter().position(|sum| sum.takes(&timeline)).unwrap_or(self.all.len());
        if index == MAX_SUMS {
            return Err(misfit());
        }
        if index == self.all.len() {
            let (start_ms, step_ms) = (timeline.start_ms, timeline.step_ms);
            let sampled_ms = vec![0.0; timeline.sampled_ms.len()];
            let timeline = Timeline { start_ms, step_ms, sampled_ms, ..Timeline::default() };
            self.all.push(Sum { agents: Vec::new(), timeline, by_name: HashMap::default() });
        }
        let is_unmatched =
            timeline.sampled_ms.iter().any(|&ms| ms > 0.0) && timeline.series.is_empty();
        self.remarks.add(agent, std::mem::take(&mut timeline.warnings), is_unmatched);
        self.all[index].agents.push(agent.into());
        self.all[index].add(timeline);
        Ok(())
    }

    /// That of most agents. The others are missing from it.
    pub fn largest(mut self, mut missing: Missing, max_series: usize) -> anyhow::Result<Timeline> {
        self.all.sort_by_key(|sum| sum.agents.len());
        let largest = self.all.pop();
        self.all.iter().flat_map(|sum| &sum.agents).for_each(|agent| missing.add(agent, misfit()));
        let mut warnings = missing.into_warnings()?;
        let Some(Sum { agents, mut timeline, by_name }) = largest else {
            return Ok(Timeline::default());
        };
        if agents.len() > 1 {
            // One host whose windows overlap must not lower the rate of all.
            timeline.sampled_ms.iter_mut().for_each(|ms| *ms = ms.min(timeline.step_ms as f64));
        }
        warnings.extend(self.remarks.into_warnings(agents.len(), by_name.is_empty()));
        Ok(Timeline { series: Series::largest(by_name, max_series), warnings, ..timeline })
    }
}
