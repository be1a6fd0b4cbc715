//! `demo`: a tour of the real commands on two throwaway nodes.

mod machine;

use envlink_platform::signal;
use envlink_policy::Result;
use machine::{Demo, Machine, failed};
use serde_json::json;

use crate::output::{Exit, Output, stdout};

const GREETING: &str = "Hello from a file that only box has.";

pub(crate) async fn run(output: Output) -> Result<Exit> {
    let interrupted = signal::termination().map_err(failed)?;
    let folder = tempfile::Builder::new().prefix("envlink-demo-").tempdir().map_err(failed)?;
    let demo = Demo { folder: folder.path(), output };
    let (mut laptop, mut target) = (Machine::new(demo, "laptop")?, Machine::new(demo, "box")?);

    let outcome = tokio::select! {
        outcome = play(demo, &mut laptop, &mut target) => outcome,
        () = interrupted => Err(failed("it was interrupted")),
        error = stdout::failed() => Err(error),
    };
    tokio::join!(laptop.shut_down(), target.shut_down());
    folder.close().map_err(failed)?;
    let summary = outcome?;
    output.result(&summary, |_| {
        "\nThat is all. Both nodes are stopped, and their folders are deleted.".to_owned()
    })
}

async fn play(
    demo: Demo<'_>,
    laptop: &mut Machine<'_>,
    target: &mut Machine<'_>,
) -> Result<serde_json::Value> {
    demo.narrate("Two machines, played here by two nodes on loopback. Each runs its own node.");
    laptop.serve().await?;
    target.serve().await?;
    std::fs::create_dir(target.folder().join("app")).map_err(failed)?;
    std::fs::write(target.folder().join("app/hello.txt"), format!("{GREETING}\n"))
        .map_err(failed)?;
    target.enter(&["project", "add", "app"]).finish(Exit::Done).await?;

    demo.narrate("The owner of box decides what laptop may do there. One line pairs them.");
    let invite = ["invite", "--access", "approval-required"];
    laptop.show(&format!("ssh box envlink {} | envlink link -", invite.join(" ")));
    let invite = target.start(&invite).keep_output().finish(Exit::Done).await?;
    laptop.start(&["link", &invite]).finish(Exit::Done).await?;

    demo.narrate("laptop sends a command. With this access, someone at box has to approve it.");
    let run = ["run", "--on", "box", "--project", "app", "--provider", "shell"];
    let mut command = laptop.enter(&[&run[..], &["cat hello.txt"]].concat());
    let advice = command.read_until("envlink approve ").await?;
    let id =
        advice.split(['`', ' ']).skip_while(|word| *word != "approve").nth(1).unwrap_or_default();
    target.enter(&["approve", id]).finish(Exit::Done).await?;
    demo.narrate("Now it runs on box, and its output arrives on laptop.");
    let printed = command.finish(Exit::Done).await?;
    if printed.trim() != GREETING {
        return Err(failed("the command's output did not come back"));
    }

    demo.narrate(
        "A request for more access than box granted is refused before it is sent, with the reason.",
    );
    laptop
        .enter(&[&run[..], &["--mode", "full-access", "cat hello.txt"]].concat())
        .finish(Exit::Refused)
        .await?;

    let branch = send_code(demo, laptop, target).await?;

    demo.narrate("box has a record of everything, and can end the link at any time.");
    target.enter(&["audit"]).finish(Exit::Done).await?;
    target.enter(&["revoke", "laptop"]).finish(Exit::Done).await?;
    Ok(json!({ "output": printed, "branch": branch }))
}

/// Returns the branch that came back.
async fn send_code(
    demo: Demo<'_>,
    laptop: &mut Machine<'_>,
    target: &Machine<'_>,
) -> Result<String> {
    demo.narrate("A task can include your code. laptop has a git repository that box has never seen, with an uncommitted edit.");
    laptop.enter_repository("plan.txt").await?;
    std::fs::write(laptop.working_folder().join("plan.txt"), "an uncommitted edit\n")
        .map_err(failed)?;
    target.enter(&["access", "laptop", "full-access", "--new-repos"]).finish(Exit::Done).await?;
    // Like any caller, the demo continues once laptop has received the change.
    laptop.await_access("full-access").await?;

    let script = "cat plan.txt; echo and-a-line-from-box >> plan.txt";
    let mut command = laptop.enter(&["run", "--on", "box", "--provider", "shell", script]);
    let told = command.read_until("on the branch ").await?;
    let branch = told.rsplit(' ').next().unwrap_or_default().trim_end_matches('.').to_owned();
    let told = command.read_until("`envlink apply ").await?;
    let task = told.split([' ', '`']).nth(3).unwrap_or_default().to_owned();
    command.finish(Exit::Done).await?;
    let diff = laptop.enter(&["diff", &task]).finish(Exit::Done).await?;
    if !diff.contains("\n an uncommitted edit") {
        return Err(failed("the edit did not reach box"));
    }
    Ok(branch)
}
