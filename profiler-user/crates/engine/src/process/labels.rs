//! What a process is called by those who run it.

use host::Cgroup;
use model::{Subject, label};

use crate::binary::Binary;

const SHORT_BUILD_ID_BYTES: usize = 6;

/// The labels that all threads of a process share. Empty values are dropped later.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Labels(pub Vec<(&'static str, String)>);

impl Labels {
    pub fn of(subject: &Subject, executable: Option<&Binary>, cgroup: &Cgroup) -> Self {
        let (name, file_name) = (subject.process_name.text(), executable.map(Binary::file_name));
        // A kernel thread's name holds its CPU and its current work, as in `kworker/3:1-events`.
        let program =
            file_name.as_deref().unwrap_or_else(|| name.split('/').next().unwrap_or_default());
        let build_id = executable.and_then(Binary::layout).map_or(&[][..], |it| &it.build_id);
        let version = model::text::hex(&build_id[..build_id.len().min(SHORT_BUILD_ID_BYTES)]);
        Self(vec![
            (label::SERVICE_NAME, cgroup.service_name().unwrap_or(program).into()),
            (label::SERVICE_VERSION, version),
            (label::COMM, if name.is_empty() { "[unnamed]".into() } else { name.to_string() }),
            (label::PID, subject.pid.to_string()),
            (label::CGROUP, cgroup.path.clone()),
            (label::UNIT, cgroup.unit.clone().unwrap_or_default()),
            (label::CONTAINER_ID, cgroup.container_id.clone().unwrap_or_default()),
        ])
    }
}
