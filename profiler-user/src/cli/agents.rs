//! The options that say where agents are found, and how they are asked.

use std::path::PathBuf;
use std::time::Duration;

use agent::{DEFAULT_ADDRESS, Finder, Fleet, Manner, Prometheus, parse_url};
use anyhow::Result;

use super::push_options::parse_timeout;

/// The group of the options that list agents.
pub const LISTS: &str = "agents";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new(LISTS).multiple(true))]
pub struct Agents {
    /// Ask this agent. Repeatable: the answers are merged
    #[arg(long, value_name = "URL", value_parser = parse_url, value_delimiter = ',', group = LISTS, help_heading = "Source")]
    agent: Vec<String>,
    /// Ask the agents in this file: on each line a URL, and its own token's file if it has one
    #[arg(long, value_name = "FILE", group = LISTS, help_heading = "Source")]
    agent_file: Option<PathBuf>,
    /// Ask an agent at each address of this name. Repeatable
    #[arg(long, value_name = "NAME[:PORT]", value_parser = parse_url, group = LISTS, help_heading = "Source")]
    agent_dns: Vec<String>,
    /// Ask the agents that this Prometheus scrapes
    #[arg(long, value_name = "URL", value_parser = parse_url, group = LISTS, help_heading = "Source")]
    agent_prometheus: Option<String>,
    /// Their job [default: pilotlight]
    #[arg(long, value_name = "JOB", requires = "agent_prometheus", help_heading = "Source")]
    prometheus_job: Option<String>,
    /// Prometheus' own bearer token
    #[arg(long, value_name = "FILE", requires = "agent_prometheus", help_heading = "Source")]
    prometheus_token_file: Option<PathBuf>,
    /// Ask the agents' pods in this namespace
    #[arg(long, value_name = "NAMESPACE", group = LISTS, help_heading = "Source")]
    agent_kubernetes: Option<String>,
    /// The name in the certificates of agents that Prometheus or Kubernetes lists by address
    #[arg(long, value_name = "NAME", help_heading = "Source")]
    agent_tls_name: Option<String>,
    /// How long each agent may take [default: 90s; for a page 35s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, help_heading = "Source")]
    timeout: Option<Duration>,
    /// The agents' bearer token
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_TOKEN_FILE", help_heading = "Source")]
    pub token_file: Option<PathBuf>,
    /// Trust this PEM certificate for HTTPS
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    ca_file: Option<PathBuf>,
}

impl Agents {
    pub fn are_listed(&self) -> bool {
        !(self.agent.is_empty() && self.agent_dns.is_empty())
            || self.agent_file.is_some()
            || self.agent_prometheus.is_some()
            || self.agent_kubernetes.is_some()
    }

    /// With none listed, it is this host's agent.
    pub fn fleet(&self, manner: Manner) -> Result<Fleet> {
        let prometheus = |url: &String| Prometheus {
            url: url.clone(),
            job: self.prometheus_job.clone().unwrap_or("pilotlight".into()),
            token_file: self.prometheus_token_file.clone(),
        };
        let finder = Finder {
            urls: if self.are_listed() {
                self.agent.clone()
            } else {
                vec![format!("http://{DEFAULT_ADDRESS}")]
            },
            list: self.agent_file.clone(),
            names: self.agent_dns.clone(),
            prometheus: self.agent_prometheus.as_ref().map(prometheus),
            kubernetes: self.agent_kubernetes.clone(),
            tls_name: self.agent_tls_name.clone(),
            token_file: self.token_file.clone(),
        };
        Fleet::new(finder, self.ca_file.clone(), manner.with_patience(self.timeout))
    }
}
