//! The supervisor: a small process between the node and each command or agent, which ends that
//! command's whole process tree.
//!
//! The supervisor's standard input is its control pipe. When that closes, because the node closed it or
//! died, the supervisor ends all its descendants and exits. It does the same when the command exits and
//! its output has drained, so nothing that a run started outlives it.
//!
//! On Linux the supervisor adopts orphans, so a process cannot leave the tree by detaching. On Windows
//! a job object does the same. On macOS a process that detaches from both its parent and its group is
//! lost.

mod control_pipe;
#[cfg(unix)]
mod drain;
#[cfg_attr(not(target_os = "linux"), path = "supervisor/no_spare.rs")]
mod spare;
mod stream;
#[cfg_attr(unix, path = "supervisor/unix.rs")]
#[cfg_attr(windows, path = "supervisor/windows.rs")]
mod system;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, TrySendError};
use std::thread;
use std::time::Duration;

pub use control_pipe::ControlPipe;
pub use spare::Spare;
pub use stream::InputStream;

use crate::sandbox::Sandbox;

/// The first argument that turns the program into a supervisor.
const ARGUMENT: &str = "--supervisor";
/// The beginning of a variable that is meant for the command alone.
const FOR_COMMAND: &str = "ENVLINK_SET_";
/// The same for the first process of a sandbox.
const FOR_SANDBOX: &str = "ENVLINK_INIT_";

/// How many reads of up to 8 KiB may wait for the command. The longest prompt is a tenth of that.
const MAX_QUEUED_CHUNKS: usize = 2_048;
/// How soon to retry when the system is out of processes or threads.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(200);

/// The supervised command's standard input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Nothing,
    /// Whatever is written to the supervisor.
    Relayed,
    /// What is sent on an [`InputStream`].
    Streamed,
    /// The terminal that is the supervisor's output.
    Terminal,
}

impl Input {
    fn as_str(self) -> &'static str {
        match self {
            Self::Nothing => "no-input",
            Self::Relayed => "relay-input",
            Self::Streamed => "stream-input",
            Self::Terminal => "terminal",
        }
    }
}

/// A command that runs this program as the supervisor of `words`, with all three streams piped.
///
/// The program's `main` must begin with [`run_if_asked`].
pub fn command(input: Input, words: &[impl AsRef<OsStr>]) -> io::Result<Command> {
    Ok(supervising(this_program()?, input, words))
}

fn this_program() -> io::Result<Command> {
    #[cfg_attr(windows, expect(unused_mut, reason = "only Unix lets it be named"))]
    let mut command = Command::new(crate::program::own()?);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, "envlink");
    Ok(command)
}

/// As [`command`], in a sandbox, and with an empty environment. Its standard input has to be a
/// [`ControlPipe`]. It starts `words` only after [`ControlPipe::open_sandbox`].
pub fn command_in(
    sandbox: &Sandbox,
    input: Input,
    words: &[impl AsRef<OsStr>],
) -> io::Result<Command> {
    Ok(supervising(sandbox.for_supervisor()?, input, words))
}

fn supervising(mut command: Command, input: Input, words: &[impl AsRef<OsStr>]) -> Command {
    let open_files = crate::limits::original_open_files().map(|limit| limit.to_string());
    command.args([ARGUMENT, input.as_str(), open_files.as_deref().unwrap_or("-")]).args(words);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The name under which a supervisor is given a variable for its command. One such as `LD_PRELOAD` then
/// has no effect on the supervisor itself.
pub fn for_command(name: &str) -> String {
    format!("{FOR_COMMAND}{name}")
}

/// What a supervisor is told: the arguments after [`ARGUMENT`], and its environment.
struct Job {
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

/// If this process was started by [`command`] or as a [`Spare`], supervises its command and exits with that
/// command's status.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let job = Job { arguments: arguments.collect(), variables: std::env::vars_os().collect() };
    #[cfg(target_os = "linux")]
    let job = if job.arguments == [spare::ROLE] { spare::wait_for_job() } else { job };

    let (mut arguments, variables) = (job.arguments.into_iter(), job.variables);
    let role = arguments.next().unwrap_or_default();
    let open_files = arguments.next().and_then(|limit| limit.to_str()?.parse().ok());
    let (program, arguments) = (arguments.next().unwrap_or_default(), Vec::from_iter(arguments));
    let inputs = [Input::Relayed, Input::Streamed, Input::Terminal];
    let input = inputs.into_iter().find(|input| role == input.as_str()).unwrap_or(Input::Nothing);

    let status = match input {
        #[cfg(unix)]
        _ if role == system::SESSION_LEADER => {
            system::lead_session(prepare(&program, &arguments, &variables))
        }
        #[cfg(unix)]
        Input::Terminal => system::in_terminal(&program, &arguments)
            .and_then(|leader| system::supervise(leader, input, open_files)),
        _ => {
            let mut command = prepare(&program, &arguments, &variables);
            command.stdin(if input == Input::Nothing { Stdio::null() } else { Stdio::piped() });
            system::supervise(command, input, open_files)
        }
    };
    std::process::exit(status.unwrap_or_else(|error| {
        eprintln!("cannot start {}: {error}", program.display());
        // A shell's exit statuses for a command that it may not run, and for one that it cannot find.
        if error.kind() == io::ErrorKind::PermissionDenied { 126 } else { 127 }
    }));
}

fn prepare(program: &OsStr, arguments: &[OsString], variables: &[(OsString, OsString)]) -> Command {
    let mut command = Command::new(program);
    #[cfg(unix)]
    command.args(arguments);
    #[cfg(windows)]
    system::add_arguments(&mut command, arguments);
    command.envs(variables.iter().cloned());
    for (name, value) in variables {
        if let Some(own) = name.to_str().and_then(|name| name.strip_prefix(FOR_COMMAND)) {
            command.env_remove(name).env(own, value);
        } else if name.as_encoded_bytes().starts_with(FOR_SANDBOX.as_bytes()) {
            command.env_remove(name);
        }
    }
    command
}

/// Makes this process's children end when it does, on systems that support that.
pub fn kill_children_on_exit() -> io::Result<()> {
    #[cfg(windows)]
    system::enter_job()?;
    Ok(())
}

/// Kills the processes that can still be found of a supervisor that was itself killed.
pub fn kill_orphans_of(supervisor: u32) {
    system::kill_orphans_of(supervisor);
}

/// Copies this process's input to `command`, and calls `on_close` when it ends.
fn watch_control_pipe(command: Option<ChildStdin>, on_close: impl FnOnce() + Send + 'static) {
    // The writer has its own thread, so that the control pipe's closing is noticed even if the command
    // has stopped reading. A command that lets the queue fill up is ended.
    let (queue, chunks) = mpsc::sync_channel::<Vec<u8>>(MAX_QUEUED_CHUNKS);
    if let Some(mut input) = command {
        spawn_thread(move || drop(chunks.iter().try_for_each(|chunk| input.write_all(&chunk))));
    }
    spawn_thread(move || {
        let mut buffer = [0; 8192];
        loop {
            match io::stdin().read(&mut buffer) {
                // A command that closed its input only misses the rest of it.
                Ok(length @ 1..) => {
                    if let Err(TrySendError::Full(_)) = queue.try_send(buffer[..length].to_vec()) {
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
            }
        }
        drop(queue);
        on_close();
    });
}

/// Retries while the system is out of threads.
fn spawn_thread<F: FnOnce() + Send + 'static>(work: F) {
    loop {
        // A spawn that fails drops its closure, so the work is handed over afterwards.
        let (hand_over, handed) = mpsc::channel::<F>();
        if thread::Builder::new().spawn(move || handed.recv().map(|work| work())).is_ok() {
            return drop(hand_over.send(work));
        }
        thread::sleep(SHORTAGE_PAUSE);
    }
}
