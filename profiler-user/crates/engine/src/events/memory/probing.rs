//! The probes of one file in one process, and what they cost it.

use std::io;

use model::Pid;

use crate::survey::{Handler, LoadedFile, Planted, ProbePoint, Prober};

/// What a process may lose beyond its share, as when it starts.
const GRACE_NS: f64 = 250e6;
/// Roughly, of a sampler's probe with its stack. It only tells one that floods.
const SAMPLE_NS: u64 = 5000;

pub struct Probing {
    /// What the user is told is probed.
    pub what: &'static str,
    planted: Box<dyn Planted>,
    /// Of a hit at each point.
    costs_ns: Vec<u64>,
    /// It is no sampler, which should keep its own pace and is checked only now and then.
    pub is_dear: bool,
    started_ns: u64,
    checked_ns: u64,
    spent_ns: u64,
    excess_ns: f64,
}

impl Probing {
    pub fn start(
        what: &'static str,
        pid: Pid,
        file: &LoadedFile,
        points: &[ProbePoint],
        prober: &dyn Prober,
    ) -> io::Result<Self> {
        let (contents, bias) =
            file.binary.contents().zip(file.bias()).ok_or(io::ErrorKind::NotFound)?;
        if contents.is_copy() {
            return Err(io::Error::other("it is on a file system that may hang"));
        }
        let is_dear = points.iter().any(|point| point.site.is_sampled == 0);
        let cost = |point| if is_dear { prober.cost_ns(point) } else { Ok(SAMPLE_NS) };
        let costs = points.iter().map(cost).collect::<io::Result<Vec<_>>>()?;
        // Two handlers that enter at one instruction share its trap, and both count it.
        let entering = |point: &ProbePoint| {
            points
                .iter()
                .filter(|it| it.address == point.address && it.handler != Handler::Exit)
                .count() as u64
        };
        let share = |(cost, point): (u64, &ProbePoint)| {
            cost / entering(point).pow(1 + u32::from(point.handler != Handler::Exit))
        };
        let costs_ns = costs.into_iter().zip(points).map(share).collect();
        let planted = prober.plant(pid, &contents.path(), bias, points)?;
        let now_ns = host::clock::monotonic_ns();
        Ok(Self {
            what,
            planted,
            costs_ns,
            is_dear,
            started_ns: now_ns,
            checked_ns: now_ns,
            spent_ns: 0,
            excess_ns: 0.0,
        })
    }

    pub fn is_over(&mut self, max_slowdown: f64, now_ns: u64) -> bool {
        if now_ns > self.checked_ns {
            let spent_ns: u64 = std::iter::zip(self.planted.hits(), &self.costs_ns)
                .map(|(hits, cost)| hits * cost)
                .sum();
            let allowed_ns = max_slowdown * (now_ns - self.checked_ns) as f64;
            self.excess_ns = (self.excess_ns + spent_ns.saturating_sub(self.spent_ns) as f64
                - allowed_ns)
                .max(0.0);
            (self.spent_ns, self.checked_ns) = (spent_ns, now_ns);
        }
        self.excess_ns > GRACE_NS
    }

    /// Up to the last check.
    pub fn account(&self) -> String {
        let length_ns = (self.checked_ns - self.started_ns).max(1) as f64;
        let [spent, length] =
            [self.spent_ns as f64, length_ns].map(|ns| model::text::seconds(ns / 1e9));
        format!("about {spent} in {length} ({:.1}%)", 100.0 * self.spent_ns as f64 / length_ns)
    }

    pub fn has_cost(&self) -> bool {
        self.is_dear && self.spent_ns > 0
    }
}
