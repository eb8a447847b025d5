//! Names that the running kernel gives, one address at a time.

use std::ops::Range;

use foldhash::HashMap;

/// The cache starts over when it is full.
const MAX_NAMES: usize = 1 << 13;
const MAX_FORESEEN: usize = 1 << 10;

/// Gives what the kernel prints for `%ps`: `name`, `name [module]`, or else the address.
pub type KernelNamer = Box<dyn FnMut(u64) -> Option<String> + Send>;

pub struct Oracle {
    ask: KernelNamer,
    names: HashMap<u64, Option<Box<str>>>,
    /// Code that the kernel has now, and did not have at the time of the sample that is being named.
    foreseen: Vec<Range<u64>>,
}

impl Oracle {
    pub fn new(ask: KernelNamer) -> Self {
        Self { ask, names: HashMap::default(), foreseen: Vec::new() }
    }

    pub fn foresee(&mut self, code: impl Iterator<Item = Range<u64>>) {
        self.foreseen = code.take(MAX_FORESEEN).collect();
    }

    pub fn forget(&mut self, is_gone: impl Fn(&str) -> bool) {
        self.names.retain(|_, answer| !answer.as_deref().is_none_or(&is_gone));
    }

    pub fn is_known_as_core(&self, address: u64) -> bool {
        self.names.get(&address).is_some_and(|answer| answer.as_deref().is_some_and(is_of_core))
    }

    pub fn name(&mut self, address: u64) -> Option<&str> {
        if !self.names.contains_key(&address) {
            if self.foreseen.iter().any(|code| code.contains(&address)) {
                return None;
            }
            if self.names.len() >= MAX_NAMES {
                self.names.clear();
            }
            let answer = Some((self.ask)(address)?).filter(|text| !text.starts_with("0x"));
            self.names.insert(address, answer.map(Into::into));
        }
        self.names[&address].as_deref()?.split(' ').next()
    }
}

pub fn is_of_core(answer: &str) -> bool {
    !answer.contains(' ') && !is_generated(answer)
}

pub fn is_generated(answer: &str) -> bool {
    ["bpf_prog_", "bpf_trampoline_", "ftrace_trampoline"].iter().any(|it| answer.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_gets_out_and_later_code_lends_no_name() {
        let answers = ["vfs_read", "fuse_read [fuse]", "0xffffffffc0001000", "bpf_prog_1a_later"];
        let mut oracle = Oracle::new(Box::new(move |at| Some(answers[at as usize].to_owned())));
        oracle.foresee(std::iter::once(3..4));
        let names = [0, 1, 2, 3].map(|address| oracle.name(address).map(str::to_owned));
        assert_eq!(names, [Some("vfs_read".into()), Some("fuse_read".into()), None, None]);
    }
}
