//! The agent's options for what it may use.

use agent::{Budget, cpus};
use model::text::parse_size;

const MIN_MEMORY_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct BudgetOptions {
    /// The CPU that the agent may use, BPF included: a share of the host (1%) or of one core (50m)
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = parse_cores, help_heading = "Limits")]
    max_cpu: f64,
    /// The memory that the agent may use, BPF maps included
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_memory, help_heading = "Limits")]
    max_memory: u64,
}

fn parse_cores(text: &str) -> Result<f64, String> {
    let number = |ending| text.trim().strip_suffix(ending)?.trim_end().parse::<f64>().ok();
    let cpus = cpus() as f64;
    let of_host =
        number('%').filter(|percent| *percent <= 100.0).map(|percent| percent / 100.0 * cpus);
    let cores = of_host.or(number('m').map(|thousandths| thousandths / 1000.0));
    let advice = "write a share of the host, such as 0.5%, or thousandths of a core, such as 50m";
    cores.filter(|cores| cores.is_normal() && *cores > 0.0).ok_or_else(|| advice.into())
}

fn parse_memory(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= MIN_MEMORY_BYTES)
        .ok_or_else(|| "the agent needs at least 16MiB".into())
}

impl BudgetOptions {
    pub fn budget(&self) -> Budget {
        Budget { cores: self.max_cpu, memory_bytes: self.max_memory }
    }
}
