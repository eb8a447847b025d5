//! Applies a [`Scope`] to records, before anything of their processes is read, and tells the kernel.

use std::sync::Arc;

use foldhash::HashMap;
use host::{Cgroup, Host};
use model::{Body, Ending, Pid, Record, SECOND_NS, Sample, Subject, TaskName};
use pilotlight_ebpf::config::{MAX_VERDICTS, verdict};

use super::MAX_PROCESSES;
use super::cgroups::Cgroups;
use super::labels::Labels;
use super::scope::{Scope, Verdict};

/// A move between version 1 cgroups shows in no record.
const TRUSTED_NS: u64 = SECOND_NS;

/// Sets or removes one of the kernel's verdicts.
pub type VerdictWriter = Box<dyn FnMut(u64, Option<u32>) + Send>;

/// All that is looked at to judge a process. None of it is the process's memory or files.
#[derive(Clone, Default)]
struct Seen {
    cgroup: Arc<Cgroup>,
    cgroup_id: u64,
    name: TaskName,
    program: String,
    time_ns: u64,
    exec_ns: u64,
    /// With the scope's generation.
    verdict: Option<(Verdict, u64)>,
}

pub struct Gate {
    host: &'static dyn Host,
    scope: Arc<Scope>,
    generation: u64,
    cgroups: Cgroups,
    processes: HashMap<Pid, Seen>,
    write: VerdictWriter,
    /// What the kernel has, with the cgroup that it is about, if any.
    told: HashMap<u64, (u32, Option<Arc<Cgroup>>)>,
}

impl Gate {
    pub fn new(host: &'static dyn Host, scope: Arc<Scope>, write: VerdictWriter) -> Self {
        let (generation, processes, told) = Default::default();
        Self { host, scope, generation, cgroups: Cgroups::new(host), processes, write, told }
    }

    pub fn includes(&mut self, pid: Pid, time_ns: u64) -> bool {
        self.judge(&Subject { pid, tid: pid, ..Subject::default() }, time_ns) == Verdict::Included
    }

    /// Of a sample whose stack was withheld.
    pub fn labels(&mut self, subject: &Subject) -> Arc<Labels> {
        let cgroup = self.cgroups.find(subject.cgroup_id, subject.tid, &[]);
        Arc::new(Labels::of(subject, None, &cgroup))
    }

    /// Drops the samples of what is excluded, empties those of what is undecided, and hides what
    /// either kind maps.
    pub fn filter(&mut self, records: &mut Vec<Record>) {
        if std::mem::replace(&mut self.generation, self.scope.generation()) != self.generation {
            let cgroups =
                self.told.iter().filter_map(|(&id, (_, cgroup))| Some((id, cgroup.clone()?)));
            for (id, cgroup) in Vec::from_iter(cgroups) {
                self.tell_of_cgroup(id, cgroup);
            }
        }
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
        }
        records.sort_by_key(|record| record.time_ns);
        records.retain_mut(|Record { time_ns, body }| {
            let (pid, is_included) = match *body {
                Body::Sample(ref mut sample) => return self.admit(sample, *time_ns),
                Body::Ended(ref end) => {
                    return end.period == 0 || self.includes(end.pid, *time_ns);
                }
                Body::Mapped { pid, .. } => (pid, self.includes(pid, *time_ns)),
                Body::Exec { pid } => {
                    let seen = self.processes.entry(pid).or_default();
                    (seen.time_ns, seen.exec_ns) = (0, *time_ns);
                    (pid, self.includes(pid, *time_ns))
                }
                Body::Forked { parent, child, .. } => {
                    let is_included = self.includes(parent, *time_ns);
                    self.processes.insert(child, self.processes[&parent].clone());
                    (child, is_included)
                }
                Body::ThreadEnded { tid, .. } => {
                    self.processes.remove(&tid);
                    return true;
                }
                Body::Hidden { .. } | Body::Gap | Body::Kernel(_) => return true,
            };
            if !is_included {
                *body = Body::Hidden { pid };
            }
            true
        });
    }

    fn admit(&mut self, sample: &mut Sample, time_ns: u64) -> bool {
        let Sample { subject, run, .. } = *sample;
        let verdict = self.judge(&subject, time_ns);
        // A sample can come in the round after the `exec` that followed it. Its name is then stale.
        if let Some(seen) = self.processes.get_mut(&subject.pid)
            && time_ns < seen.exec_ns
        {
            seen.time_ns = 0;
        }
        if !self.told.contains_key(&subject.cgroup_id) {
            // Without a path, only its processes can say where they are.
            match self.cgroups.with_id(subject.cgroup_id) {
                Some(cgroup) => self.tell_of_cgroup(subject.cgroup_id, cgroup),
                None => self.tell(subject.cgroup_id, verdict::BY_PROCESS, None),
            }
        }
        if let (Some(run), Some((verdict::BY_PROCESS, _))) =
            (run, self.told.get(&subject.cgroup_id))
        {
            self.tell(verdict::key_of(run), number(verdict), None);
        }
        if verdict == Verdict::Open {
            *sample = Sample { subject, ending: Ending::Withheld, ..Sample::default() };
        }
        verdict != Verdict::Excluded
    }

    /// A `subject` that is not a sample's has only its IDs.
    fn judge(&mut self, subject: &Subject, time_ns: u64) -> Verdict {
        let &Subject { pid, tid, cgroup_id, process_name, .. } = subject;
        let seen = self.processes.entry(pid).or_default();
        let has_changed =
            cgroup_id != 0 && (cgroup_id, process_name) != (seen.cgroup_id, seen.name);
        if has_changed || seen.time_ns == 0 || time_ns > seen.time_ns + TRUSTED_NS {
            // A process that has ended keeps what was known of it, or of its parent.
            let cgroup = self.cgroups.find(cgroup_id, tid, &[]);
            if !cgroup.path.is_empty() {
                seen.cgroup = cgroup;
            }
            seen.name = match cgroup_id {
                0 => self.host.name_of(pid).unwrap_or(seen.name),
                _ => process_name,
            };
            if self.scope.needs_names(&seen.cgroup) {
                let path = self.host.program_of(tid).unwrap_or_default();
                seen.program =
                    path.file_name().map_or(seen.name.text(), |name| name.to_string_lossy()).into();
            }
            (seen.cgroup_id, seen.time_ns, seen.verdict) = (cgroup_id, time_ns, None);
        }
        seen.verdict.take_if(|(_, generation)| *generation != self.generation);
        let judge = || match &*seen.cgroup.path {
            "" => Verdict::Open,
            _ => self.scope.judge(&seen.cgroup, [&seen.name.text(), &seen.program]).0,
        };
        seen.verdict.get_or_insert_with(|| (judge(), self.generation)).0
    }

    fn tell_of_cgroup(&mut self, id: u64, cgroup: Arc<Cgroup>) {
        let verdict = if self.scope.needs_names(&cgroup) || cgroup.may_hide_containers() {
            verdict::BY_PROCESS
        } else {
            number(self.scope.judge(&cgroup, ["", ""]).0)
        };
        self.tell(id, verdict, Some(cgroup));
    }

    fn tell(&mut self, key: u64, verdict: u32, cgroup: Option<Arc<Cgroup>>) {
        // What is still alive earns its verdict again, at the cost of one stack.
        if self.told.len() >= MAX_VERDICTS as usize {
            self.told.drain().for_each(|(key, _)| (self.write)(key, None));
        }
        if self.told.insert(key, (verdict, cgroup)).is_none_or(|(before, _)| before != verdict) {
            (self.write)(key, Some(verdict));
        }
    }
}

fn number(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Open => verdict::OPEN,
        Verdict::Included => verdict::INCLUDED,
        Verdict::Excluded => verdict::EXCLUDED,
    }
}

#[cfg(test)]
mod tests {
    use host::fake::Fake;

    use super::*;
    use crate::tests::rig::{CPU, PID, mapped, record, sample_of, subject};

    #[test]
    fn late_sample_of_the_last_program_does_not_unhide_an_excluded_one() {
        let (host, exclude) = (Fake::leaked(), vec!["comm=\"secret\"".parse().unwrap()]);
        let mut gate =
            Gate::new(host, Scope { exclude, ..Scope::default() }.into(), Box::new(|_, _| {}));
        host.world().names.insert(PID, TaskName::new(b"secret"));
        gate.filter(&mut vec![record(2, Body::Exec { pid: PID })]);
        let shell =
            Subject { process_name: TaskName::new(b"sh"), cgroup_id: 1, ..subject(PID, CPU, 1) };
        let mut records = vec![sample_of(1, shell, 0), mapped(3, PID, 1)];
        gate.filter(&mut records);
        let bodies: Vec<_> = records.iter().map(|record| &record.body).collect();
        assert!(matches!(bodies[..], [Body::Sample(_), Body::Hidden { .. }]), "{bodies:?}");
    }
}
