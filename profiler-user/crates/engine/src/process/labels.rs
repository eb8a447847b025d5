//! What a process is called by those who run it.

use std::sync::Arc;

use host::Cgroup;
use model::{Subject, label};

use crate::binary::Binary;
use crate::service::{Identity, is_interpreter};

const SHORT_BUILD_ID_DIGITS: usize = 12;
const MAX_COMM_BYTES: usize = 15;

/// The labels that all threads of a process share. Empty values are dropped later.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pub all: Vec<(&'static str, String)>,
    /// The names of those that the process has declared, which its pod's do not replace.
    pub declared: String,
}

impl Labels {
    pub fn of(
        subject: &Subject,
        executable: Option<&Binary>,
        cgroup: &Cgroup,
        identity: Option<&Identity>,
    ) -> Self {
        let (comm, file_name) = (subject.process_name.text(), executable.map(Binary::file_name));
        // For a process that could not be asked. `exec` has named it by its path, cut short, and a
        // kernel thread's name holds its CPU and its current work, as in `kworker/3:1-events`.
        let started_as = match &file_name {
            Some(name)
                if comm.is_empty()
                    || (comm.len() == MAX_COMM_BYTES && name.starts_with(&*comm)) =>
            {
                name
            }
            _ => comm.split('/').next().unwrap_or_default(),
        };
        let Identity { declared, own, .. } = identity.cloned().unwrap_or_default();
        let build_id = executable.and_then(own_build_id).unwrap_or_default();
        let first = |texts: &[&str]| {
            texts.iter().find(|text| !text.is_empty()).copied().unwrap_or_default().to_owned()
        };
        let unit = cgroup.systemd_service().unwrap_or_default();
        let all = vec![
            (label::SERVICE_NAME, first(&[&declared.name, unit, &own.name, started_as])),
            (label::SERVICE_VERSION, first(&[&declared.version, &own.version, &build_id])),
            (label::COMM, first(&[&comm, "[unnamed]"])),
            (label::PID, subject.pid.to_string()),
            (label::CGROUP, cgroup.path.clone()),
            (label::UNIT, cgroup.unit.clone().unwrap_or_default()),
            (label::CONTAINER_ID, cgroup.container_id.clone().unwrap_or_default()),
        ];
        let given =
            [(label::SERVICE_NAME, declared.name), (label::SERVICE_VERSION, declared.version)];
        let names: Vec<_> =
            given.iter().filter(|(_, value)| !value.is_empty()).map(|(name, _)| *name).collect();
        Self { all, declared: names.join(" ") }
    }

    pub fn with(&self, more: impl IntoIterator<Item = (&'static str, String)>) -> Arc<Self> {
        Arc::new(Self {
            all: self.all.iter().cloned().chain(more).collect(),
            declared: self.declared.clone(),
        })
    }
}

/// An interpreter's says nothing of the program that it runs.
fn own_build_id(executable: &Binary) -> Option<String> {
    if is_interpreter(&executable.file_name()) || executable.runtime_owns.get().is_some() {
        return None;
    }
    let layout = executable.layout()?;
    let id = if layout.build_id.is_empty() {
        layout.go_content_id.clone()
    } else {
        model::text::hex(&layout.build_id)
    };
    Some(id.chars().take(SHORT_BUILD_ID_DIGITS).collect())
}
