//! The threads on which providers are driven.
//!
//! They start processes, compare files and look into projects' folders, any of which can be slow. The
//! sockets are served by another thread, which none of that holds up.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// So that one provider that is held up leaves a thread to the others.
const THREADS: usize = 2;

pub(crate) struct Pool {
    pub(crate) handle: Handle,
    runtime: Option<Runtime>,
}

impl Pool {
    pub(crate) fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(THREADS).thread_name("provider").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

/// It is dropped within another runtime, where it may not wait for its threads.
impl Drop for Pool {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
