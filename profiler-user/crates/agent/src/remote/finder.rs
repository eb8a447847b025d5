//! Finds the agents that the operator's sources list. Only those get a token.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use axum::http::Uri;
use model::{in_words, problem};
use serde::Deserialize;

use super::client::{Client, Failure, Remote, Request, parse_url};
use crate::kubernetes::agent_pods;
use crate::server::read_token;

const USUAL_PORT: u16 = 7411;
const MAX_AGENTS: usize = 2000;
const MAX_LIST_BYTES: u64 = 1 << 20;
const MAX_TARGETS_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Finder {
    pub urls: Vec<String>,
    pub list: Option<PathBuf>,
    /// URLs of which each address is an agent.
    pub names: Vec<String>,
    pub prometheus: Option<Prometheus>,
    /// The namespace of the agents' pods.
    pub kubernetes: Option<String>,
    /// In the certificates of agents that are listed by their addresses.
    pub tls_name: Option<String>,
    pub token_file: Option<PathBuf>,
}

pub struct Prometheus {
    pub url: String,
    pub job: String,
    pub token_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Roster {
    pub agents: Vec<Remote>,
    /// Those that are listed, and cannot be asked.
    pub absent: Vec<(String, Failure)>,
}

impl Roster {
    pub fn count(&self) -> usize {
        self.agents.len() + self.absent.len()
    }
}

impl Finder {
    /// A source that fails is an error: an address of an older list may be someone else's by now.
    pub(super) fn find(&self, client: &Client) -> Result<Roster> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        let mut roster = Roster::default();
        if let Some(list) = &self.list {
            roster.agents = in_list(list, &token)?;
        }
        roster.agents.extend(self.urls.iter().map(|url| Remote::at(url, token.clone())));
        for url in &self.names {
            roster.agents.extend(in_dns(url, &token)?);
        }
        if let Some(prometheus) = &self.prometheus {
            roster
                .agents
                .extend(prometheus.targets(client)?.iter().map(|url| self.by_address(url, &token)));
        }
        if let Some(namespace) = &self.kubernetes {
            let scheme = if self.tls_name.is_some() { "https" } else { "http" };
            let mut pods = agent_pods(namespace, PATIENCE)?;
            // During an update a node has a second pod, which is not missing if it is not ready.
            pods.sort_by_key(|(node, address)| (node.clone(), address.is_none()));
            pods.dedup_by(|(node, address), (earlier, _)| node == earlier && address.is_none());
            for (node, address) in pods {
                match address {
                    Some(address) => roster.agents.push(Remote {
                        name: node,
                        ..self.by_address(&format!("{scheme}://{address}"), &token)
                    }),
                    None => roster
                        .absent
                        .push((node, Failure::Unreachable("its pod is not ready".into()))),
                }
            }
        }
        let by_place = roster.agents.drain(..).rev().map(|it| ((it.url.clone(), it.address), it));
        roster.agents = BTreeMap::from_iter(by_place).into_values().collect();
        match roster.count() {
            0 => Err(problem(
                "no agent is listed",
                "check the list, the job of Prometheus or the namespace",
            )),
            1..=MAX_AGENTS => Ok(roster),
            count => Err(problem(
                format!("{count} agents are listed, and at most {MAX_AGENTS} can be asked"),
                "push to Pyroscope or a collector",
            )),
        }
    }

    fn by_address(&self, url: &str, token: &Option<String>) -> Remote {
        let (remote, uri) =
            (Remote::at(url, token.clone()), url.parse::<Uri>().unwrap_or_default());
        let ip = uri.host().and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
        match (&self.tls_name, ip, uri.scheme_str()) {
            (Some(name), Some(ip), Some("https")) => {
                let port = uri.port_u16().unwrap_or(443);
                let url = format!("https://{name}:{port}{}", uri.path().trim_end_matches('/'));
                Remote { url, address: Some((ip, port).into()), ..remote }
            }
            _ => remote,
        }
    }
}

/// Each line has a URL, and may name the file of that agent's own token.
fn in_list(path: &Path, token: &Option<String>) -> Result<Vec<Remote>> {
    let refusal = |cause: String| {
        problem(
            format!("cannot use {}: {cause}", path.display()),
            "write one URL a line, such as web1:7411",
        )
    };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|it| it.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refusal(in_words(&error)))? as u64 > MAX_LIST_BYTES {
        return Err(refusal("it is larger than 1 MiB".into()));
    }
    let text = model::text::decode(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
    let agent = |(line, number): (&str, usize)| {
        let (url, file) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        // A title must not pass for a host, and get the token.
        let url = parse_url(url).ok().filter(|_| url.contains(':'));
        let url =
            url.ok_or_else(|| refusal(format!("line {number} is neither a URL nor HOST:PORT")))?;
        let token = match file.trim() {
            "" => token.clone(),
            file => Some(read_token(&path.with_file_name("").join(file))?),
        };
        Ok(Remote::at(&url, token))
    };
    lines.filter(|(line, _)| !line.is_empty()).map(agent).collect()
}

fn in_dns(url: &str, token: &Option<String>) -> Result<Vec<Remote>> {
    let uri: Uri = url.parse()?;
    let [scheme, host] = [uri.scheme_str(), uri.host()].map(Option::unwrap_or_default);
    let port = uri.port_u16().unwrap_or(USUAL_PORT);
    let addresses = (host, port).to_socket_addrs().map_err(|error| {
        problem(
            format!("cannot look up {host}: {}", in_words(&error)),
            "give a name that has an address for each agent",
        )
    })?;
    let agent = |address: SocketAddr| {
        let remote = Remote::at(&format!("{scheme}://{address}"), token.clone());
        match scheme {
            "https" => {
                Remote { url: format!("https://{host}:{port}"), address: Some(address), ..remote }
            }
            _ => remote,
        }
    };
    Ok(addresses.map(agent).collect())
}

impl Prometheus {
    /// The URLs that it scrapes for the job, without their last step.
    fn targets(&self, client: &Client) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Answer {
            data: Data,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Data {
            active_targets: Vec<Target>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Target {
            labels: Labels,
            scrape_url: String,
        }
        #[derive(Deserialize)]
        struct Labels {
            job: Option<String>,
        }
        let server = Remote::at(&self.url, self.token_file.as_deref().map(read_token).transpose()?);
        let request = Request {
            route: "targets".into(),
            parameters: vec![("state", "active".into())],
            max_bytes: MAX_TARGETS_BYTES,
        };
        let answer = client.get(&server, &request, PATIENCE).and_then(|reply| reply.json());
        let Answer { data } = answer.map_err(|failure| {
            let (Failure::Unreachable(cause)
            | Failure::Distrusted(cause)
            | Failure::Refused(_, cause)
            | Failure::Unusable(cause)) = failure;
            problem(
                format!("cannot list the targets of {}: {cause}", self.url),
                "check --agent-prometheus, --prometheus-token-file and --ca-file",
            )
        })?;
        let of_job =
            data.active_targets.iter().filter(|it| it.labels.job.as_ref() == Some(&self.job));
        let url = |target: &Target| {
            parse_url(target.scrape_url.split('?').next()?.rsplit_once('/')?.0).ok()
        };
        Ok(of_job.filter_map(url).collect())
    }
}
