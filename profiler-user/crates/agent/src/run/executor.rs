//! The runtime on which a run waits, and the server answers.

use crate::budget::LOOKING;

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(8)
        .on_thread_start(|| LOOKING.start())
        .on_thread_stop(|| LOOKING.stop())
        .build()?;
    // These threads answer requests. Sampling has threads of its own.
    let status = LOOKING.measure(|| runtime.block_on(work));
    // A query or a read that is still going must not hold up the exit.
    runtime.shutdown_background();
    status
}
