//! Applies a [`Scope`] to records, before anything of their processes is read, and tells the kernel.

use std::sync::Arc;

use foldhash::HashMap;
use host::{Cgroup, Host};
use model::{Body, Ending, Pid, Record, SECOND_NS, Sample, Subject, TaskName, label};
use pilotlight_ebpf::config::{MAX_VERDICTS, verdict};

use super::MAX_PROCESSES;
use super::cgroups::Cgroups;
use super::inquiry::MAX_ANCESTORS;
use super::labels::Labels;
use super::scope::{Names, Scope, Verdict};
use crate::service::{Identity, Reading};

/// A move between version 1 cgroups shows in no record.
const TRUSTED_NS: u64 = SECOND_NS;

/// Sets or removes one of the kernel's verdicts.
pub type VerdictWriter = Box<dyn FnMut(u64, Option<u32>) + Send>;

/// All that is looked at to judge a process. Only its identity comes from its memory.
#[derive(Clone, Default)]
struct Seen {
    cgroup: Arc<Cgroup>,
    cgroup_id: u64,
    name: TaskName,
    program: String,
    identity: Option<Arc<Identity>>,
    works_for: Option<Pid>,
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
        let identity = self.processes.get(&subject.pid).and_then(|seen| seen.identity.as_deref());
        Arc::new(Labels::of(subject, None, &cgroup, identity))
    }

    /// For a process that has been admitted, and has since told more of its names.
    pub fn excludes_as(
        &mut self,
        subject: &Subject,
        identity: &Arc<Identity>,
        time_ns: u64,
    ) -> bool {
        if !self.scope.tests(label::SERVICE_NAME) {
            return false;
        }
        let seen = self.processes.entry(subject.pid).or_default();
        // The gate is ahead, and may know the process's next program by now.
        if time_ns < seen.exec_ns {
            return false;
        }
        if seen.identity.as_ref() != Some(identity) {
            (seen.identity, seen.verdict) = (Some(identity.clone()), None);
        }
        self.judge(subject, time_ns) == Verdict::Excluded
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
                    (seen.identity, seen.works_for) = (None, None);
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
                Body::Hidden { .. }
                | Body::Gap
                | Body::Kernel(_)
                | Body::Tallies(_)
                | Body::Memory(_) => {
                    return true;
                }
            };
            if !is_included {
                *body = Body::Hidden { pid };
            }
            true
        });
    }

    fn admit(&mut self, sample: &mut Sample, time_ns: u64) -> bool {
        let Sample { subject, run, .. } = *sample;
        let is_renamed = |seen: &Seen| time_ns < seen.exec_ns || seen.name != subject.process_name;
        let may_be_stale = self.processes.get(&subject.pid).is_some_and(is_renamed);
        let mut verdict = self.judge(&subject, time_ns);
        // The process may run another program by now, whose files are the ones that would be opened.
        if let Some(seen) = self.processes.get_mut(&subject.pid).filter(|_| may_be_stale) {
            seen.time_ns = 0;
            if verdict == Verdict::Included && !self.includes(subject.pid, time_ns) {
                verdict = Verdict::Open;
            }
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

    /// A `subject` that is not a sample's has only its IDs. A worker has the name of the process that
    /// it works for, and so its verdict.
    fn judge(&mut self, subject: &Subject, time_ns: u64) -> Verdict {
        let (mut verdict, mut worker) = (self.judge_alone(subject, time_ns), subject.pid);
        for _ in 0..MAX_ANCESTORS {
            let Some(pid) = self.processes[&worker].works_for else { break };
            let of_parent =
                self.judge_alone(&Subject { pid, tid: pid, ..Subject::default() }, time_ns);
            if self.processes[&pid].program != self.processes[&worker].program {
                break;
            }
            (verdict, worker) = (of_parent, pid);
        }
        verdict
    }

    fn judge_alone(&mut self, subject: &Subject, time_ns: u64) -> Verdict {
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
                // A parent that has ended is still known by the program that its workers run.
                if path.file_name().is_some() || seen.identity.is_none() {
                    seen.program = path
                        .file_name()
                        .map_or(seen.name.text(), |name| name.to_string_lossy())
                        .into();
                }
            }
            (seen.cgroup_id, seen.time_ns, seen.verdict) = (cgroup_id, time_ns, None);
        }
        seen.verdict.take_if(|(_, generation)| *generation != self.generation);
        let mut judge = || {
            if seen.cgroup.path.is_empty() {
                return Verdict::Open;
            }
            let mut names =
                Names { comm: &seen.name.text(), program: &seen.program, ..Names::default() };
            if seen.identity.is_none()
                && self.scope.needs_identity(&seen.cgroup, names)
                && let Some(reading) = Reading::of(self.host, pid, tid, None)
            {
                (seen.identity, seen.works_for) =
                    (Some(reading.identity.into()), reading.works_for);
            }
            if let Some(identity) = &seen.identity {
                (names.declared, names.own) = (&identity.declared.name, &identity.own.name);
                names.aliases = &identity.aliases;
            }
            self.scope.judge(&seen.cgroup, names).0
        };
        seen.verdict.get_or_insert_with(|| (judge(), self.generation)).0
    }

    fn tell_of_cgroup(&mut self, id: u64, cgroup: Arc<Cgroup>) {
        // A process that sleeps would keep its own verdict, which only a sample renews.
        let verdict = if self.scope.has_opted_out(&cgroup) {
            verdict::EXCLUDED
        } else if self.scope.needs_names(&cgroup) || cgroup.may_hide_containers() {
            verdict::BY_PROCESS
        } else {
            number(self.scope.judge(&cgroup, Names::default()).0)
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
    fn sample_of_the_last_program_has_nothing_read_of_an_excluded_one() {
        // Before or after the last `exec` that is known: the next may have yet to be reported.
        for (time_ns, name, is_read) in
            [(1, "secret", false), (3, "secret", false), (3, "open", true)]
        {
            let (host, exclude) = (Fake::leaked(), vec!["comm=\"secret\"".parse().unwrap()]);
            let mut gate =
                Gate::new(host, Scope { exclude, ..Scope::default() }.into(), Box::new(|_, _| {}));
            host.world().names.insert(PID, TaskName::new(name.as_bytes()));
            let cgroup = Arc::new(Cgroup::at("/web"));
            gate.processes.insert(PID, Seen { cgroup, ..Seen::default() });
            gate.filter(&mut vec![record(2, Body::Exec { pid: PID })]);
            let shell = Subject {
                process_name: TaskName::new(b"sh"),
                cgroup_id: 1,
                ..subject(PID, CPU, 1)
            };
            let mut records = vec![sample_of(time_ns, shell, 0), mapped(4, PID, 1)];
            gate.filter(&mut records);
            let Body::Sample(sample) = &records[0].body else { panic!("{:?}", records[0].body) };
            assert_eq!(sample.ending != Ending::Withheld, is_read, "{name} at {time_ns}");
            assert_eq!(
                matches!(records[1].body, Body::Mapped { .. }),
                is_read,
                "{name} at {time_ns}"
            );
        }
    }
}
