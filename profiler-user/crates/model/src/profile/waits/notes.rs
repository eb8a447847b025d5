//! What an answer about waits cannot show, and how far it rests on few samples.

use super::reason::Reason;
use crate::label;
use crate::profile::Profile;
use crate::profile::event::Event;
use crate::profile::frame::FrameKind;
use crate::profile::sample::{EventId, LabelsId, Value};
use crate::text::seconds;
use crate::time::SECOND_NS;

/// A part of a function's name that shows a runtime, and its tasks.
const UNSEEN: [(&str, &str); 4] = [
    ("node::SpinEventLoop", "pending promises or callbacks of Node"),
    ("tokio::runtime::", "suspended tasks of tokio"),
    ("java.lang.VirtualThread", "unmounted virtual threads of Java"),
    ("run (hub.py)", "waiting greenlets of gevent"),
];

impl Profile {
    pub fn is_idle(&self, labels: LabelsId) -> bool {
        self.label(labels, label::REASON) == Some(Reason::Idle.label())
    }

    pub fn idle_total(&self, event: EventId) -> Value {
        self.samples_of(event)
            .filter(|(key, _)| self.is_idle(key.labels))
            .map(|(_, value)| value)
            .sum()
    }

    pub fn wait_notes(&self, event: EventId) -> Vec<String> {
        let name = &*self.event(event).name;
        if !Event::has_waits(name) {
            return Vec::new();
        }
        let (mut is_used, mut has_script_tasks) = (vec![false; self.frames().len()], false);
        for (stack, _) in self.stacks_of(event) {
            stack.iter().for_each(|frame| is_used[frame.index()] = true);
            has_script_tasks |=
                stack.first().is_some_and(|&root| self.frame(root).kind == FrameKind::Interpreted);
        }
        let names = Vec::from_iter(
            self.frames().zip(is_used).filter(|it| it.1).map(|(frame, _)| self.string(frame.name)),
        );
        let has = |part| names.iter().any(|name| name.contains(part));
        let mut unseen =
            Vec::from_iter(UNSEEN.iter().filter(|(sign, _)| has(*sign)).map(|(_, tasks)| *tasks));
        let (has_go, has_loop) =
            (has("runtime.sysmon") || has("runtime.stopm"), has("_run_once (base_events.py)"));
        unseen.extend((has_go && !has("runtime.gopark")).then_some("parked goroutines"));
        unseen.extend((has_loop && !has_script_tasks).then_some("suspended asyncio tasks"));
        let advice =
            if name == Event::WALL { "" } else { "; -e wall sees those of Go and asyncio" };
        let unseen = (!unseen.is_empty()).then(|| {
            format!(
                "this shows no {}: their waits look like idle threads{advice}",
                unseen.join(", no ")
            )
        });
        let overflow = (self.total(event).weight >= i64::MAX as u64).then(|| {
            "this is more than the 292 years that a total can hold, so the largest times are too small; ask for less time or fewer services".into()
        });
        unseen.into_iter().chain(self.sparseness(event)).chain(overflow).collect()
    }

    fn sparseness(&self, event: EventId) -> Option<String> {
        const SPARSE_NS: f64 = 2.0 * SECOND_NS as f64;
        // By weight, so that a service's few heavy samples do not vanish among the others' many.
        let (mut weight, mut squares) = (0.0, 0.0);
        // Idle threads are read seldom on purpose, and have no rare waits to miss.
        let is_idle = Vec::from_iter(self.label_sets().map(|labels| self.is_idle(labels)));
        let waits = self.samples_of(event).filter(|(key, _)| !is_idle[key.labels.index()]);
        for (_, value) in waits.filter(|(_, value)| value.samples > 0) {
            weight += value.weight as f64;
            squares += (value.weight as f64).powi(2) / value.samples as f64;
        }
        (self.event(event).name == Event::WALL && squares > SPARSE_NS * weight).then(|| {
            format!(
                "there were too many threads or tasks to look at each often: a sample stands for {} on average, so rare waits are rough or missing",
                seconds(squares / weight / 1e9)
            )
        })
    }
}
