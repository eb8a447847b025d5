//! The fleet's page over 200 real agents that serve stored history, in Chromium.

use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::far_agent;
use super::history::replay;
use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{machine, web};

const AGENTS: usize = 200;
/// Each other agent has a copy of one of these histories.
const DISTINCT: usize = 20;
const AMISS: usize = 10;
const REPEATS: usize = 5;

type Agent = (Process, String);

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    web::install(web::Peers::Omitted)?;
    let plenty = libc::rlimit { rlim_cur: 16_384, rlim_max: 16_384 };
    // SAFETY: the pointer outlives the call. Each agent takes a few descriptors.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &plenty) };
    let (histories, _) = replay(bench, &format!("--hosts={DISTINCT}"))?;
    let target = Process::spawn(Command::new("sleep").arg("1h"))?;
    let start = |program: &Path, folder: &str| {
        let options =
            ["agent", "-e", "cpu-clock", "-F", "1", "--window=1h", "--data-dir", folder, "-p"];
        Process::serving(
            Command::new(program)
                .current_dir(&bench.folder)
                .args(options)
                .arg(target.pid().to_string()),
        )
    };
    let start_copy = |number: usize| {
        let (history, folder) =
            (histories.join(format!("host-{}", number % DISTINCT)), format!("agent-{number}"));
        Command::new("cp").arg("-r").args([history, bench.folder.join(&folder)]).run()?;
        let agent = start(&bench.pilotlight, &folder)?;
        Command::new("curl")
            .args(["-sfo", "/dev/null", &format!("http://{}/readyz", agent.1)])
            .run()?;
        Ok(agent)
    };
    let mut agents: Vec<Agent> = (0..AGENTS).map(start_copy).collect::<Result<_>>()?;
    let addresses =
        |agents: &[Agent]| Vec::from_iter(agents.iter().map(|(_, address)| address.clone()));
    let (near, until) =
        (addresses(&agents), SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 1);
    let hour = Hour { bench, query: format!("since={}&until={until}", until - 3600) };
    let patiently = ["--timeout=10m", "--alive-timeout=10m"];
    let [shared, ..] = hour.open(&near, &patiently)?.0;
    let mut figures =
        vec![Figure::one("all agents on this machine's cores: an hour's graph", "s", shared)];

    let far: Vec<_> =
        near.iter().map(|address| far_agent::before(address)).collect::<Result<_, _>>()?;
    hour.open(&far, &patiently)?;
    // Each would still hear of every thread that starts on this machine.
    agents.truncate(AMISS);
    agents.iter().for_each(|(agent, _)| agent.signal(libc::SIGSTOP));
    let with = |others: &[String]| [others, &far[AMISS..]].concat();
    let (amiss, hung) =
        (&near[..AMISS], hour.look("ten hung", &with(&near[..AMISS]), &near[..AMISS])?);
    drop(agents);
    figures.extend(hour.look("each agent as on a machine of its own", &far, &[])?);
    figures.extend(hung);
    figures.extend(hour.look("ten down", &with(amiss), amiss)?);
    let start_released = |number| start(&machine::released()?, &format!("released-{number}"));
    let released: Vec<Agent> = (0..AMISS).map(start_released).collect::<Result<_>>()?;
    std::thread::sleep(std::time::Duration::from_secs(3));
    figures.extend(hour.look("ten of the last release", &with(&addresses(&released)), &[])?);
    Ok(figures)
}

struct Hour<'a> {
    bench: &'a Bench,
    query: String,
}

impl Hour<'_> {
    /// With a new server, which knows nothing of its agents yet. Returns figures, and the page's warnings.
    fn open(&self, agents: &[String], options: &[&str]) -> Result<([f64; 5], String)> {
        let mut view = self.bench.command();
        let (page, address) = Process::serving(
            view.args(["view", "--no-open", "--agent", &agents.join(",")]).args(options),
        )?;
        let url = format!("http://{address}/?{}", self.query);
        let seen: Value =
            serde_json::from_str(&web::command("node")?.args(["bench-fleet.js", &url]).read()?)?;
        let [graph, all, pruned] =
            ["graph_ms", "all_ms", "pruned"].map(|key| seen[key].as_f64().unwrap_or(f64::NAN));
        let figures =
            [graph / 1e3, all / 1e3, page.cpu_seconds()?, page.mebibytes("VmHWM:")?, pruned];
        Ok((figures, seen["warnings"].as_str().unwrap_or_default().into()))
    }

    fn look(&self, case: &str, agents: &[String], missing: &[String]) -> Result<Vec<Figure>> {
        let once = |_| {
            let (figures, said) = self.open(agents, &[])?;
            let count = format!("Only {} of the {AGENTS} agents", AGENTS - missing.len());
            let is_counted = if missing.is_empty() {
                !said.contains("agents are in this")
            } else {
                said.contains(&count)
            };
            ensure!(
                is_counted && missing.iter().all(|address| said.contains(address)),
                "with {case}, the page said: {said}"
            );
            Ok(figures)
        };
        let runs: Vec<_> = (0..REPEATS).map(once).collect::<Result<_>>()?;
        let figure = |name: &str, unit, index: usize| {
            Figure::new(name, unit, runs.iter().map(move |run| run[index]))
        };
        Ok(vec![
            figure(&format!("{case}: an hour's graph"), "s", 0).at_most(2.0),
            figure("  with its timeline and labels", "s", 1),
            figure("  CPU of the page's server", "s", 2),
            figure("  its peak RSS", "MiB", 3).at_most(256.0),
            figure("  samples that end in [pruned]", "%", 4),
        ])
    }
}
