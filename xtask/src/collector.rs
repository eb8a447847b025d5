//! Assembles the OpenTelemetry Collector that the tests push to.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Checked;
use crate::{cargo, runtimes};

/// Debian's Go is too old for it.
pub fn build() -> Result<()> {
    let tools = runtimes::newest_go()?;
    let go = |program: &str| {
        let mut command = Command::new(tools.join(program));
        command
            .current_dir(cargo::workspace().join("profiler-user/tests/collector"))
            .env_remove("GOROOT");
        command
    };
    ensure!(go("gofmt").args(["-l", "."]).read()?.is_empty(), "the collector's source needs gofmt");
    // Unoptimized, it builds in half the time.
    let quickly = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w", "-buildvcs=false"];
    go("go").arg("build").args(quickly).arg("-o").arg(cargo::cache("collector")?).run()
}
