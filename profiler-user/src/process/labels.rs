//! What a process is called by those who run it.

use crate::profile::label;
use crate::raw::Subject;

/// The labels that all threads of a process share. Two equal sets need not be one object.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Labels(pub Vec<(&'static str, String)>);

impl Labels {
    pub fn of(subject: &Subject, executable: Option<&str>) -> Self {
        let name = subject.process_name.text();
        Self(vec![
            (label::SERVICE_NAME, executable.unwrap_or(&name).to_owned()),
            (label::COMM, name.into_owned()),
            (label::PID, subject.pid.to_string()),
        ])
    }
}
