//! `exec` and `attach`.

mod keyboard;
mod pipe;
mod ports;
mod results;
mod task;
mod writer;

use envlink_api::{GetTask, InputState, ReadThreadEnd, Task};
use envlink_client::Client;
use envlink_lifecycle::{self as lifecycle, Isolation, Position, TaskSpec, Variable};
use envlink_platform::{Home, signal, stdin};
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ProviderId, Result};

use self::results::Results;
use self::writer::Writer;
use super::follow::{Follower, Style};
use super::forward::Ports;
use super::start::StartOptions;
use crate::output::{self, Exit, Output, cannot_listen};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink exec --on box -- cargo test
  envlink exec --on box --env RUST_LOG=debug --timeout 10m 'make && make check'
  tar c docs | envlink exec --on box --project site --shared -- tar x
  envlink exec --on box --fetch target/release/app -- cargo build --release
  envlink exec --on box --forward 3000 -- npm run dev
  envlink exec --on box --apply -- cargo fmt
  envlink exec --on box -t -- top
  envlink exec --any --tag gpu -- python train.py
  envlink exec --all -- uptime

Exit status: the command's, 124 at the timeout, 130 after Ctrl-C, 255 if envlink itself fails.
Ctrl-C stops the command. Closing the terminal leaves it running.")]
pub(crate) struct Exec {
    /// A single argument runs in that machine's shell. Several are a program and its arguments, passed unchanged
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<String>,
    #[command(flatten)]
    options: StartOptions,
    /// Set an environment variable for the command; repeat for more
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<Variable>,
    /// Forward a local port to the command's port while it runs; repeat for more
    #[arg(long = "forward", value_name = "[LOCAL:]PORT", conflicts_with = "detach")]
    ports: Vec<Ports>,
    #[command(flatten)]
    results: Results,
    /// Give it a terminal. Press Enter, ~ and . to detach, and use `envlink attach` to return
    #[arg(short, long, conflicts_with = "no_input")]
    tty: bool,
    /// Give it an empty standard input, and do not read yours
    #[arg(short, long)]
    no_input: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  envlink attach 3f9a

Press Enter, ~ and . to detach and leave it running. The exit status is the same as for `envlink exec`.")]
pub(crate) struct Attach {
    /// A task that `envlink exec -t` started
    id: String,
}

impl Exec {
    pub(crate) async fn run(self, home: &Home, client: &Client, output: Output) -> Result<Exit> {
        let Self { words, options, variables, ports, results, tty, no_input } = self;
        let (detaches, is_for_several) = (options.detaches(), options.is_for_several());
        if is_for_several && (tty || !ports.is_empty() || results.applies() || results.fetches()) {
            return Err(Error::invalid(
                "--tty, --forward, --fetch and --apply are for one machine",
            )
            .help("name one machine, or afterwards run `envlink get` or `envlink apply` for one of the tasks"));
        }
        let terminal = tty.then(|| keyboard::describe(detaches, output)).transpose()?;
        let takes_input = tty || !(no_input || detaches || is_for_several || stdin::is_absent());
        if !takes_input && !no_input && stdin::has_unread_bytes() {
            let which = if detaches { "that is detached" } else { "on several machines" };
            return Err(Error::invalid(format!("a command {which} cannot be given input"))
                .help("send it as a file with --attach, or add -n to leave it unread"));
        }
        let message = match words.as_slice() {
            [text] => text.clone(),
            words => lifecycle::Exec::quote(words)?,
        };
        let (is_exact, awaits_fetch) = (words.len() > 1, results.fetches());
        let exec = lifecycle::Exec { is_exact, variables, takes_input, terminal, awaits_fetch };
        let (provider, exec) = (Some(ProviderId::shell().to_string()), Some(exec.into()));
        let isolation = results.applies().then_some(Isolation::Worktree);
        let spec = TaskSpec { message, provider, exec, isolation, ..TaskSpec::default() };

        if is_for_several {
            return options.start_each(spec, client, output).await;
        }
        results.check()?;
        ports.iter().try_for_each(|ports| ports.check_free(options.is_local()))?;
        let Some(follower) = options.start(spec, client, output).await? else {
            return Ok(Exit::Done);
        };
        let id = follower.task_id().clone();
        let writer = Writer::new(client, &id);
        let follower = follower.tells_changes(!results.applies());
        let running = async {
            match tty {
                true => in_terminal(follower, writer).await,
                false => with_pipes(client, follower, takes_input.then_some(writer)).await,
            }
        };
        let exit = ports::forward_while(running, client, &id, &ports).await?;
        results.bring(exit, home, client, &id, output).await
    }
}

impl Attach {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let size = keyboard::describe(false, output)?.size;
        let request = GetTask { task: self.id, or_child: true, changes_so_far: false };
        let task = client.call(request).await?;
        let mut writer = Writer::new(client, &task.task_id);
        // First, so that only the output of a command with a terminal gets to act on this one.
        let state = writer.try_claim(size).await?;
        let after = recent_position(client, &task).await?;
        let follower = Follower::new(client, output, task).after(after);
        match state {
            InputState::Closed => follower.style(Style::Command).follow().await,
            InputState::Waiting | InputState::Open => in_terminal(follower, writer).await,
        }
    }
}

/// Where the last few screens of the task's output begin.
async fn recent_position(client: &Client, task: &Task) -> Result<Position> {
    if task.child_thread_id.is_none() {
        return Ok(0);
    }
    let thread = task.task_id.to_string();
    let end = client.call(ReadThreadEnd { environment: None, thread, through_position: None });
    Ok(end.await?.items.first().map_or(0, |item| item.position.saturating_sub(1)))
}

async fn with_pipes(
    client: &Client,
    follower: Follower<'_>,
    writer: Option<Writer<'_>>,
) -> Result<Exit> {
    let id = follower.task_id().clone();
    let terminated = signal::terminated().map_err(cannot_listen)?;
    let send = async {
        if let Some(writer) = writer {
            pipe::send(writer).await?;
        }
        std::future::pending().await
    };
    let error: Error = tokio::select! {
        biased;
        exit = follower.style(Style::Command).follow() => return exit,
        () = terminated => Error::new(Code::OrchestrationError, "envlink was terminated by a signal"),
        Err::<(), _>(error) = send => error,
    };
    // It would wait for the rest of its input for ever.
    Err(task::stop(client, &id, error).await)
}

async fn in_terminal(follower: Follower<'_>, writer: Writer<'_>) -> Result<Exit> {
    let id = follower.task_id().clone();
    let left = tokio::select! {
        biased;
        exit = follower.style(Style::Terminal).follow() => return exit,
        left = keyboard::send(writer) => left,
    };
    keyboard::reset_screen();
    let way_back = format!("`envlink attach {id}` returns to it");
    match left {
        Ok(()) => output::progress(&format!("The command is still running, and {way_back}.")),
        Err(error) => {
            output::complain(&error.help(format!("if the command is still running, {way_back}")))
        }
    }
    Ok(Exit::OWN_FAILURE)
}

fn variable(typed: &str) -> Result<Variable> {
    let (name, value) = typed.split_once('=').ok_or_else(|| {
        Error::invalid(format!("the variable {} has no value", quoted(typed)))
            .help("write it as --env NAME=VALUE")
    })?;
    Ok(Variable { name: name.into(), value: value.into() })
}
