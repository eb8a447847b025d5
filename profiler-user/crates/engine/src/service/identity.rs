//! Reads what a process calls itself.

use std::path::PathBuf;

use host::{Host, Start};
use model::Pid;

use super::declared::Environment;
use super::name::{Folder, Service};
use super::script::Command;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub declared: Service,
    /// Every name that it has declared, for rules that exclude one.
    pub aliases: Vec<String>,
    /// By what it was started to run.
    pub own: Service,
}

impl Identity {
    /// With these, best first, before what it has declared so far.
    pub fn declaring(&self, services: impl IntoIterator<Item = Service>) -> Self {
        let (mut declared, mut aliases) = (Service::default(), self.aliases.clone());
        for service in services {
            aliases.extend((!service.name.is_empty()).then(|| service.name.clone()));
            declared = declared.or(&service);
        }
        Self { declared: declared.or(&self.declared), aliases, own: self.own.clone() }
    }
}

/// An identity, and what its reader may want to add to it.
pub struct Reading {
    pub identity: Identity,
    pub program: PathBuf,
    /// The variables have been moved, so a declared name may be elsewhere.
    pub has_moved_environment: bool,
    /// The process whose name a worker takes.
    pub works_for: Option<Pid>,
}

impl Reading {
    /// With `start_stack`, only while the process still runs that program.
    pub fn of(host: &dyn Host, pid: Pid, tid: Pid, start_stack: Option<u64>) -> Option<Self> {
        let start = host.read_start(pid, tid)?;
        let holds = |path: &str| {
            host.has_in_folder(
                pid,
                tid,
                ["", ".py", ".js"].map(|ending| format!("{path}{ending}")).into(),
            )
        };
        start_stack
            .is_none_or(|top| top == start.start_stack)
            .then(|| Self::of_start(&start, &holds))
    }

    fn of_start(start: &Start, holds: &dyn Fn(&str) -> bool) -> Self {
        let [path, arguments, environment] = [&start.path, &start.arguments, &start.environment]
            .map(|bytes| String::from_utf8_lossy(bytes));
        let (words, environment) =
            (Vec::from_iter(arguments.split_terminator('\0')), Environment(&environment));
        let command = Command {
            program: &start.program.file_name().unwrap_or_default().to_string_lossy(),
            path: &path,
            words: &words,
            folder: Folder { path: &start.folder.to_string_lossy(), holds },
            environment: &environment,
        };
        Self {
            identity: Identity { own: command.service(), ..Identity::default() }
                .declaring(environment.declared()),
            program: start.program.clone(),
            has_moved_environment: environment.is_overwritten(),
            works_for: command.is_worker().then_some(start.parent),
        }
    }

    pub fn add_variables(&mut self, variables: &[u8]) {
        self.identity =
            self.identity.declaring(Environment(&String::from_utf8_lossy(variables)).declared());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_name_is_the_first_of_those_that_are_set() {
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=a=b, service.name = my%20cart,service.version=7";
        for (variables, name, version) in [
            (&["DD_SERVICE=dog", attributes, "OTEL_SERVICE_NAME=cart"][..], "cart", "7"),
            (&["DD_SERVICE=dog", "DD_VERSION=1", "OTEL_SERVICE_NAME=", attributes], "my cart", "7"),
            (&["DD_SERVICE=dog", "DD_VERSION=1"], "dog", "1"),
            (&["OTEL_SERVICE_NAME=a\nb\x1b"], "a b\u{fffd}", ""),
            (&["OTEL_SERVICE_NAMES=x", "A=OTEL_SERVICE_NAME=x"], "", ""),
        ] {
            let start =
                Start { environment: (variables.join("\0") + "\0").into(), ..Start::default() };
            let Reading { identity: Identity { declared, .. }, has_moved_environment, .. } =
                Reading::of_start(&start, &|_| false);
            assert_eq!(
                (&*declared.name, &*declared.version, has_moved_environment),
                (name, version, false)
            );
        }
    }
}
