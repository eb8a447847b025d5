//! What each process has cost beyond its samples: its mappings, its files and its JIT names.
//! Taking fewer samples would not lower that cost, so the process alone must answer for it.
//!
//! Costs are debts, which the spare part of the budget pays off in equal parts. When all debts
//! together pass a limit, nothing new is read for the processes that owe most.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use host::{Meter, workers_cpu_ns};
use model::{Pid, SECOND_NS};

pub static LEDGER: LazyLock<Ledger> = LazyLock::new(Ledger::default);

/// Owes what no process is the cause of.
pub const NOBODY: Pid = 0;
/// Up to this age a process counts with its parent, or else forking would clear any debt.
const YOUTH_NS: u64 = 5 * SECOND_NS;
const MAX_GENERATIONS: usize = 16;
const MAX_ACCOUNTS: usize = 1 << 14;

/// Each kind has debts of its own, so that a large file of names costs no stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Stacks,
    Names,
    GeneratedNames,
}

type Account = (Pid, Work);

/// Does nothing until it is [opened](Self::open).
#[derive(Debug, Default)]
pub struct Ledger {
    is_open: AtomicBool,
    meter: Meter,
    accounts: Mutex<Accounts>,
}

#[derive(Debug, Default)]
struct Accounts {
    debts_ns: HashMap<Account, u64>,
    young: HashMap<Pid, Youth>,
    /// What all may owe together.
    credit_ns: u64,
    /// What one may owe.
    limit_ns: u64,
}

#[derive(Debug)]
struct Youth {
    parent: Pid,
    born_ns: u64,
    has_ended: bool,
}

/// Charges a process for this thread's time until it is dropped.
pub struct Bill {
    ledger: &'static Ledger,
    account: Account,
    free_below_ns: u64,
    workers_start_ns: u64,
}

impl Drop for Bill {
    fn drop(&mut self) {
        let cost_ns = self.ledger.meter.stop_and_count(|own_ns| {
            let cost_ns = own_ns + workers_cpu_ns().saturating_sub(self.workers_start_ns);
            if cost_ns < self.free_below_ns { 0 } else { cost_ns }
        });
        self.ledger.accounts().charge(self.account, cost_ns);
    }
}

impl Ledger {
    pub fn open(&self, credit_ns: u64) {
        *self.accounts() = Accounts { credit_ns, limit_ns: credit_ns, ..Accounts::default() };
        self.is_open.store(true, Ordering::Relaxed);
    }

    pub fn bill(&'static self, pid: Pid, work: Work) -> Option<Bill> {
        self.bill_from((pid, work), 0)
    }

    /// For work that is part of any sample, and is the process's affair only when it takes long.
    pub fn bill_if_slow(&'static self, pid: Pid, work: Work) -> Option<Bill> {
        const SLOW_NS: u64 = 1_000_000;
        self.bill_from((pid, work), SLOW_NS)
    }

    fn bill_from(&'static self, account: Account, free_below_ns: u64) -> Option<Bill> {
        self.is_open().then(|| {
            self.meter.start();
            Bill { ledger: self, account, free_below_ns, workers_start_ns: workers_cpu_ns() }
        })
    }

    /// Whether nothing new may be read for the process.
    pub fn holds_back(&self, pid: Pid, work: Work) -> bool {
        self.is_open() && self.accounts().holds_back((pid, work))
    }

    pub fn forked(&self, parent: Pid, child: Pid, born_ns: u64) {
        let mut accounts = self.accounts();
        if self.is_open() && accounts.young.len() < MAX_ACCOUNTS {
            accounts.young.insert(child, Youth { parent, born_ns, has_ended: false });
        }
    }

    pub fn ended(&self, pid: Pid) {
        self.accounts().young.entry(pid).and_modify(|youth| youth.has_ended = true);
    }

    /// All that has been billed, and is being billed.
    pub fn billed_ns(&self) -> u64 {
        self.meter.total_ns()
    }

    pub fn owed_ns(&self) -> u64 {
        self.accounts().debts_ns.values().sum()
    }

    /// Pays debts off. Returns the process that owes most, if it had been held back.
    pub fn settle(&self, payment_ns: u64, now_ns: u64) -> Option<Pid> {
        self.accounts().settle(payment_ns, now_ns)
    }

    /// Whether there is credit to spare for work that can wait.
    pub fn is_calm(&self) -> bool {
        self.owed_ns() <= self.accounts().credit_ns / 4
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Accounts {
    fn charge(&mut self, account: Account, cost_ns: u64) {
        if cost_ns > 0 {
            let has_room =
                self.debts_ns.len() < MAX_ACCOUNTS || self.debts_ns.contains_key(&account);
            let account = if has_room { account } else { (NOBODY, account.1) };
            *self.debts_ns.entry(account).or_default() += cost_ns;
        }
    }

    /// The process, then each ancestor that it counts with.
    fn lineage(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        std::iter::successors(Some(pid), |pid| Some(self.young.get(pid)?.parent))
            .take(MAX_GENERATIONS)
    }

    fn holds_back(&self, (pid, work): Account) -> bool {
        let debt_ns = |pid| self.debts_ns.get(&(pid, work));
        self.lineage(pid).filter_map(debt_ns).any(|&debt_ns| debt_ns > self.limit_ns)
    }

    fn settle(&mut self, payment_ns: u64, now_ns: u64) -> Option<Pid> {
        let has_ended = |pid: &Pid| self.young.get(pid).is_some_and(|youth| youth.has_ended);
        let of_ended = self.debts_ns.extract_if(|(pid, _), _| has_ended(pid));
        for ((pid, work), debt_ns) in Vec::from_iter(of_ended) {
            let is_alive = |pid: &Pid| self.young.get(pid).is_none_or(|youth| !youth.has_ended);
            let heir = self.lineage(pid).find(is_alive).unwrap_or(NOBODY);
            self.charge((heir, work), debt_ns);
        }
        self.young.retain(|_, youth| now_ns < youth.born_ns + YOUTH_NS);

        let debtors = self.debts_ns.iter().filter(|((pid, _), _)| *pid != NOBODY);
        let held = debtors.max_by_key(|(_, debt_ns)| **debt_ns).map(|(account, _)| *account);
        let held = held.filter(|&account| self.holds_back(account)).map(|(pid, _)| pid);
        let part_ns = self.equal_part_of(payment_ns);
        self.debts_ns.retain(|_, debt_ns| {
            *debt_ns = debt_ns.saturating_sub(part_ns);
            *debt_ns > 0
        });
        self.limit_ns = self.equal_part_of(self.credit_ns);
        held
    }

    /// What each gets when `total_ns` is shared, and what small debts do not need goes to the rest.
    fn equal_part_of(&self, mut total_ns: u64) -> u64 {
        let mut debts_ns: Vec<_> = self.debts_ns.values().copied().collect();
        debts_ns.sort_unstable();
        for (index, &debt_ns) in debts_ns.iter().enumerate() {
            let takers = (debts_ns.len() - index) as u64;
            if takers == 1 || debt_ns > total_ns / takers {
                return total_ns / takers;
            }
            total_ns -= debt_ns;
        }
        total_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts() -> Accounts {
        Accounts { credit_ns: 1000, limit_ns: 1000, ..Accounts::default() }
    }

    #[test]
    fn process_that_takes_all_it_can_gets_what_a_modest_one_leaves() {
        let (mut accounts, mut taken_ns) = (accounts(), 0);
        for second in 0..200 {
            assert!(!accounts.holds_back((2, Work::Stacks)), "in second {second}");
            accounts.charge((2, Work::Stacks), if second == 50 { 300 } else { 5 });
            while !accounts.holds_back((1, Work::Stacks)) {
                accounts.charge((1, Work::Stacks), 10);
                taken_ns += 10;
            }
            accounts.settle(20, second * SECOND_NS);
        }
        let left_ns = 1000 + 200 * 20 - 199 * 5 - 300;
        assert!((left_ns - 30..=left_ns).contains(&taken_ns), "{taken_ns} of {left_ns}");
    }

    #[test]
    fn short_lived_children_leave_their_debts_to_their_parent_and_none_to_its_own() {
        let mut accounts = accounts();
        let youth = |parent, has_ended| Youth { parent, born_ns: 0, has_ended };
        accounts.young.extend([(2, youth(1, false)), (3, youth(1, false)), (4, youth(2, false))]);
        for child in 10..30 {
            accounts.young.insert(child, youth(2, true));
            accounts.charge((child, Work::Stacks), 100);
        }
        assert_eq!(accounts.settle(20, 1), Some(2));
        assert_eq!(
            [1, 2, 3, 4].map(|pid| accounts.holds_back((pid, Work::Stacks))),
            [false, true, false, true]
        );
        accounts.settle(20, YOUTH_NS);
        assert!(!accounts.holds_back((4, Work::Stacks)));
    }
}
