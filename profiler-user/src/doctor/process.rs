//! What can be shown of one process.

use anyhow::Result;
use engine::{
    Binary, Processes, describe_sources, find_debug_file, may_hold_runtime, recognize_runtime,
};
use host::{Linux, Memory, procfs};
use model::{Pid, USER_END, problem};

use super::{Check, Status};

pub fn examine_process(pid: Pid) -> Result<Vec<Check>> {
    if procfs::has_ended(pid) {
        let cause = format!("there is no process {pid}");
        return Err(problem(cause, "find its PID with `pgrep NAME` or `ps`"));
    }
    let mut processes = Processes::new(&Linux, std::time::Duration::ZERO);
    let process = &*processes.known_or_read(pid, pid);
    let Some(executable) = &process.executable else {
        let found = format!("process {pid} is a kernel thread, or may not be read");
        return Ok(vec![Check::ok("process", found).with(Status::Warn, "run as root")]);
    };
    let mappings = process.space.mappings();
    let mut files: Vec<&Binary> =
        mappings.iter().filter_map(|mapping| Some(&**mapping.binary()?)).collect();
    files.dedup_by_key(|file| file.id);
    let has_generated_code = mappings
        .iter()
        .any(|mapping| mapping.binary().is_none() && mapping.range.start.0 < USER_END);

    let found = mappings.iter().find_map(|mapping| {
        let file = mapping.binary().filter(|it| it.id == executable.id || may_hold_runtime(it))?;
        let described = recognize_runtime(file)?.and_then(|build| {
            let runtime = mapping.bias().map(|bias| build.clone().attach(bias));
            let fault = runtime.and_then(|runtime| runtime.fault(Memory::of_process(pid)));
            fault.map_or_else(|| Ok(build.describe()), Err)
        });
        Some((file.path.display(), described))
    });
    let is_readable = mappings
        .iter()
        .any(|mapping| Memory::of_process(pid).value::<u8>(mapping.range.start.0).is_some());
    let runtime = match found {
        Some((path, Ok(described))) if is_readable => {
            Check::ok("runtime", format!("{described} ({path})"))
        }
        Some((path, Ok(_))) => Check::ok(
            "runtime",
            format!("{path} holds one, but the process's memory may not be read"),
        )
        .with(Status::Warn, "run as root, or with CAP_SYS_PTRACE"),
        Some((path, Err(cause))) => {
            Check::ok("runtime", format!("{path} shows only native frames: {cause}"))
                .with(Status::Warn, "use a build that the README lists")
        }
        None if has_generated_code => {
            Check::ok("runtime", "none that pilotlight reads, but it has generated code")
                .with(Status::Warn, "have it write /tmp/perf-PID.map or a jitdump")
        }
        None => Check::ok("runtime", "none: all its frames are native"),
    };
    let about = format!("{}, with {} files of code", executable.path.display(), files.len());
    let requests = match &describe_sources(process)[..] {
        [] => "it publishes no labels".into(),
        sources => sources.join("; "),
    };
    Ok(vec![Check::ok("process", about), runtime, symbols(&files), Check::ok("requests", requests)])
}

fn symbols(files: &[&Binary]) -> Check {
    const MAX_LISTED: usize = 8;
    let has_names = |file: &Binary| {
        let in_itself = file.contents().and_then(|contents| {
            engine::guarded(&contents, || {
                let elf = object::File::parse(contents.bytes()).ok()?;
                let tables = [".symtab", ".gopclntab", ".gnu_debugdata"];
                tables.iter().find_map(|name| object::Object::section_by_name(&elf, name)).map(drop)
            })?
        });
        in_itself.is_some() || file.path == *engine::VDSO || find_debug_file(file).is_some()
    };
    let stripped: Vec<_> =
        files.iter().filter(|file| !has_names(file)).map(|file| file.file_name()).collect();
    if stripped.is_empty() {
        return Check::ok("symbols", "every file has its names");
    }
    let listed = stripped[..stripped.len().min(MAX_LISTED)].join(", ");
    let more = if stripped.len() > MAX_LISTED { ", …" } else { "" };
    Check::ok("symbols", format!("only exported functions are named in {listed}{more}"))
        .with(Status::Warn, "install their debug packages, or set DEBUGINFOD_URLS")
}
