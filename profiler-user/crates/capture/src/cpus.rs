//! Which CPUs there are. Their numbers can have gaps.

use anyhow::{Result, anyhow};

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus()
        .map_err(|(path, error)| anyhow!(error).context(format!("cannot read {path}")))
}
