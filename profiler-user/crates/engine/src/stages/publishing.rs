//! Tells a watch that probes which files each process runs: soon where that matters, and otherwise only
//! for processes that last.

use std::path::Path;
use std::sync::Arc;

use model::{Pid, Role};

use crate::events::SAMPLER_NAME;
use crate::process::{Mapping, Process};
use crate::runtime::is_name_of_runtime;
use crate::survey::FileBoard;

/// Whether the kernel is to be told something as soon as a process maps this file.
pub fn is_awaited(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == SAMPLER_NAME || is_name_of_runtime(&name)
}

pub struct Publishing {
    pub board: Arc<FileBoard>,
    /// Every file is told as it is mapped.
    is_eager: bool,
}

impl Publishing {
    pub fn new(is_eager: bool) -> Self {
        Self { board: Arc::default(), is_eager }
    }

    fn is_urgent(&self, mapping: &Mapping) -> bool {
        self.is_eager || mapping.binary().is_some_and(|binary| binary.path.ends_with(SAMPLER_NAME))
    }

    pub fn mapped(&self, pid: Pid, mapping: &Mapping) {
        if self.is_urgent(mapping) {
            self.board.tell(pid, [mapping], true);
        }
    }

    pub fn forked(&self, child: Pid, process: &Process) {
        self.board.begin(child, true);
        self.board.tell(
            child,
            process.space.mappings().iter().filter(|it| self.is_urgent(it)),
            true,
        );
    }

    pub fn sampled(&self, pid: Pid, role: Role, process: &mut Process) {
        let (mappings, generation) = (process.space.mappings(), self.board.generation());
        if matches!(role, Role::Size(_)) && process.files_told_to != Some(generation) {
            process.files_told_to = self.board.tell(pid, mappings, true).then_some(generation);
        } else if let (Some(program), false) = (&process.executable, process.has_told_program) {
            // A Go program's samples are there to be read.
            let is_go = program.layout().is_some_and(|layout| layout.go.is_some());
            let of_program = mappings
                .iter()
                .filter(|it| is_go && it.binary().is_some_and(|file| file.id == program.id));
            process.has_told_program = self.board.tell(pid, of_program, true);
        }
    }
}
