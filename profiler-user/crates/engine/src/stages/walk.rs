//! The part of unwinding a sample that reads its process's memory, and so may never return. It owns
//! all that it needs, so that the stage can go on without it.

use std::sync::Arc;

use model::{Role, Sample, Truncation};

use crate::ledger::Bill;
use crate::process::{AddressSpace, Labels};
use crate::runtime::{Loan, Overlay};
use crate::unwind::{BinarySet, Generated, SpaceAt, Unwinder, UserStack};

pub struct Walk {
    pub sample: Sample,
    pub time_ns: u64,
    /// Absent when the mappings of the sample's time are not known.
    pub space: Option<AddressSpace>,
    /// Present for a process that may not be read.
    pub withheld: Option<Arc<Labels>>,
    pub unwinder: Box<Unwinder>,
    pub loan: Option<Loan>,
    /// Runs until the sample has been concluded, on the same thread.
    pub bill: Option<Bill>,
    pub is_over_budget: bool,
}

pub struct Walked {
    pub walk: Walk,
    pub user: UserStack,
    pub overlays: Vec<Overlay>,
    pub binaries: BinarySet,
    pub generated: Generated,
}

impl Walk {
    pub fn run(mut self) -> Walked {
        let space = match &self.space {
            Some(space) => space,
            None => &AddressSpace::default(),
        };
        let space = SpaceAt { space, time_ns: self.time_ns };
        let mut binaries = BinarySet::default();
        let generated = self.loan.as_ref().map(|loan| loan.runtime.generated()).unwrap_or_default();
        let mut stepper = self.loan.as_mut().and_then(|loan| loan.runtime.stepper(loan.memory));
        let borrowed = stepper.as_mut().map(|stepper| &mut **stepper as _);
        let mut user =
            self.unwinder.unwind(&mut self.sample, space, generated, borrowed, &mut binaries);
        drop(stepper);
        if self.is_over_budget {
            user.truncation = Some(Truncation::OverBudget);
        }
        let overlays =
            self.loan.as_mut().map_or_else(Vec::new, |Loan { runtime, memory, .. }| {
                runtime.overlays(&self.sample, &user.places, user.truncation.is_none(), *memory)
            });
        if let (Role::Object { class: class @ 1.. }, Some(loan)) =
            (self.sample.subject.role, &mut self.loan)
        {
            self.sample.awaited = loan.runtime.class_name(class, loan.memory);
        }
        Walked { walk: self, user, overlays, binaries, generated }
    }
}
