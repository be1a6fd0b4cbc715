//! A supervisor that starts before its command is known. Loading this program is a quarter of a short
//! command's time, and a spare has done that already.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use tokio::process::Child;

use super::{ARGUMENT, ControlPipe, Job, stream};

/// In place of a kind of input: the process is to wait for its job.
pub(super) const ROLE: &str = "spare";
/// A job of this size fits into the control pipe, and is within every limit on a program's arguments.
const MAX_JOB_BYTES: usize = 64 * 1024;

/// At most one waiting supervisor. It exits when this is dropped.
#[derive(Debug, Default)]
pub struct Spare(Option<(Child, ControlPipe)>);

impl Spare {
    /// Has the spare do what `command` would, and starts another. With `None`, nothing has run, and the caller
    /// spawns `command` itself.
    ///
    /// `command` comes from [`super::command`], and has a folder, a cleared environment and its output piped.
    pub fn run(&mut self, command: &Command) -> Option<(Child, ControlPipe)> {
        let job = encode(command)?;
        let Some((_, ControlPipe { socket })) = &mut self.0 else { return self.replace() };
        // It writes one byte when it is ready.
        match socket.read_exact(&mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Ok(()) if socket.write_all(&job).is_ok() => self.replace(),
            // It has died, or exits now that its job breaks off.
            _ => self.replace().and(None),
        }
    }

    fn replace(&mut self) -> Option<(Child, ControlPipe)> {
        std::mem::replace(&mut self.0, start().ok())
    }
}

fn start() -> io::Result<(Child, ControlPipe)> {
    let (control_pipe, input) = ControlPipe::new()?;
    let mut command = super::this_program()?;
    command.args([ARGUMENT, ROLE]).env_clear().current_dir("/");
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok((tokio::process::Command::from(command).spawn()?, control_pipe))
}

/// The folder, the variables, an empty field and the arguments, with a NUL between them. A command that may
/// fail to start is left to an ordinary spawn, which reports why.
fn encode(command: &Command) -> Option<Vec<u8>> {
    let folder = command.get_current_dir().filter(|folder| folder.join(".").is_dir())?;
    let mut fields = vec![folder.to_str()?.to_owned()];
    for (name, value) in command.get_envs() {
        fields.push(format!("{}={}", name.to_str()?, value.and_then(OsStr::to_str)?));
    }
    fields.push(String::new());
    for argument in command.get_args().skip(1) {
        fields.push(argument.to_str()?.to_owned());
    }
    let text = fields.join("\0");
    let fits = text.len() <= MAX_JOB_BYTES && !fields.iter().any(|field| field.contains('\0'));
    fits.then(|| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat())
}

/// In the spare. Enters the job's folder, and exits if the node ends first.
pub(super) fn wait_for_job() -> Job {
    receive().unwrap_or_else(|error| {
        // Nobody reads this if the node has ended.
        let _ = writeln!(io::stderr(), "cannot start the command: {error}");
        std::process::exit(126)
    })
}

fn receive() -> io::Result<Job> {
    rustix::io::write(io::stdin(), &[0])?;
    let mut bytes = Vec::new();
    stream::read_piece(&mut bytes)?;
    let text = String::from_utf8(bytes).map_err(io::Error::other)?;
    let mut fields = text.split('\0');
    std::env::set_current_dir(fields.next().unwrap_or_default())?;
    let variables = fields.by_ref().map_while(|field| field.split_once('='));
    let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
    Ok(Job { variables, arguments: fields.map(Into::into).collect() })
}
