//! The agent's options for Kubernetes, and for what it may read.

use std::sync::Arc;

use agent::{Node, pod_label_name};
use anyhow::Result;
use engine::{Pods, Scope};
use host::procfs::host_name;
use model::{Matchers, label, problem, usage};

#[derive(clap::Args)]
pub struct ScopeOptions {
    /// Label samples with this node's pods, and pass over those that opt out
    #[arg(long, help_heading = "Kubernetes")]
    kubernetes: bool,
    /// This node's name in the cluster [default: the host's]
    #[arg(long, value_name = "NAME", value_parser = parse_node, help_heading = "Kubernetes")]
    node_name: Option<String>,
    /// Give samples this label of their pod, as pod_label_KEY. Repeatable
    #[arg(long, value_name = "KEY", value_delimiter = ',', help_heading = "Kubernetes")]
    pod_label: Vec<String>,
    /// Profile only processes that match one of these. Repeatable
    #[arg(long, value_name = "MATCHERS", value_parser = parse_rule, help_heading = "Target")]
    include: Vec<Matchers>,
    /// Never read processes that match. Repeatable
    #[arg(long, value_name = "MATCHERS", value_parser = parse_rule, help_heading = "Target")]
    exclude: Vec<Matchers>,
}

fn parse_node(text: &str) -> Result<String, String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    (is_name && !text.is_empty())
        .then(|| text.to_lowercase())
        .ok_or_else(|| "write the name as `kubectl get nodes` shows it".into())
}

fn parse_rule(text: &str) -> Result<Matchers, String> {
    Some(text.parse::<Matchers>()?)
        .filter(|rule| rule.comparisons().next().is_some())
        .ok_or_else(|| "write matchers, such as namespace=\"payments\"".into())
}

impl ScopeOptions {
    /// Absent when everything may be read. A rule that could never match is refused.
    pub fn scope(&self) -> Result<Option<Arc<Scope>>> {
        let scope = Scope {
            pods: self.kubernetes.then(Arc::<Pods>::default),
            include: self.include.clone(),
            exclude: self.exclude.clone(),
        };
        let mut known = Vec::from(Scope::OF_PROCESSES.map(String::from));
        if self.kubernetes {
            known.extend(Scope::OF_PODS.map(String::from));
            known.extend(self.pod_label.iter().map(|key| pod_label_name(key)));
        } else if !self.pod_label.is_empty() {
            return Err(usage("--pod-label needs to know pods", "add --kubernetes"));
        }
        if let Some(name) =
            scope.tested_labels().find(|name| !known.iter().any(|known| known == name))
        {
            let more = if self.kubernetes { "--pod-label" } else { "--kubernetes" };
            let cause = format!("--include and --exclude cannot test the label `{name}`");
            return Err(usage(cause, format!("one of {}; {more} adds more", known.join(", "))));
        }
        let tests_paths = scope.tested_labels().any(|name| name == label::CGROUP);
        if tests_paths && host::cgroup_namespace::hides_paths() {
            let cause = "a rule tests `cgroup`, but this container cannot see the host's cgroups";
            return Err(problem(
                cause,
                "mount the host's /sys/fs/cgroup in it, or use the host's cgroup namespace",
            ));
        }
        let is_needed = self.kubernetes || scope.tested_labels().next().is_some();
        Ok(is_needed.then(|| scope.into()))
    }

    /// A pod's host name is its own name, not its node's.
    pub fn host_label(&self) -> Option<(String, String)> {
        self.kubernetes.then_some((label::HOST.into(), self.node_name.clone()?))
    }

    pub fn node(&self) -> Option<Node> {
        let name = self.node_name.clone().unwrap_or_else(|| host_name().to_lowercase());
        self.kubernetes.then(|| Node { name, pod_labels: self.pod_label.clone() })
    }
}
