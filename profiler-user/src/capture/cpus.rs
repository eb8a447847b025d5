//! Which CPUs there are. Their numbers can have gaps.

use anyhow::{Result, anyhow};

pub fn online() -> Result<Vec<u32>> {
    aya::util::online_cpus()
        .map_err(|(path, error)| anyhow!(error).context(format!("cannot read {path}")))
}
