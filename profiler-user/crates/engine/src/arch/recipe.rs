//! One row of CFI in full: how to recover every register of the caller.

/// By DWARF number, with room for every processor's. A register whose value cannot be known is absent.
pub type RegisterFile = [Option<u64>; 33];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cfa {
    Offset(u8, i64),
    Expression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Saved {
    Lost,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u8),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub cfa: Cfa,
    pub saved: Vec<(u8, Saved)>,
    pub is_signal_trampoline: bool,
}

impl Recipe {
    pub fn rule_for(&self, register: u8) -> Option<&Saved> {
        self.saved.iter().find(|(number, _)| *number == register).map(|(_, rule)| rule)
    }
}
