//! Starting, answering, steering and stopping work.

use envlink_api::{AnswerApproval, AnswerQuestion, Delegate, SendMessage, SetMode, Stop};
use envlink_client::Client;
use envlink_lifecycle::{Delivery, Form, Message, SendMode, Status};
use envlink_policy::{Code, Error, Result, RuntimeMode};

use super::done::Done;
use crate::fields::Fields;
use crate::pages::start;

pub(super) async fn start(client: &Client, form: &Fields) -> Result<Done> {
    // A form without it has lost its choices, and to inherit could be broader than what was chosen.
    form.required("mode")?;
    let (brief, environment) = (start::read_all(form)?, form.text("machine"));
    if brief.asked.runtime.is_none()
        && let Some(shown) = form.parsed::<RuntimeMode>("inherited")?
    {
        // The machine, the project or a ceiling may have changed since the form was rendered.
        let mode =
            client.call(start::dry_run(environment.clone(), brief.clone())).await?.runtime_mode;
        if mode > shown {
            let message = format!("the task would now inherit {mode}, but the form showed {shown}");
            return Err(Error::new(Code::RequestConflict, message)
                .help("nothing was started; check the mode, and start it again"));
        }
    }
    let request = Delegate { environment, brief, ..Delegate::default() };
    Ok(Done::default().at(format!("#/tasks/{}", client.call(request).await?.task_id)))
}

pub(super) async fn send(client: &Client, form: &Fields) -> Result<Done> {
    let proceed = form.has("proceed");
    let request = SendMessage {
        environment: form.text("machine"),
        target: form.required("target")?,
        message: if proceed && !form.has("message") {
            Message::GO_AHEAD.to_owned()
        } else {
            form.required("message")?
        },
        mode: form.parsed("mode")?.unwrap_or(SendMode::Auto),
        key: None,
        files: Vec::new(),
        sync: form.has("sync"),
        proceed,
    };
    let sent = client.call(request).await?;
    Ok(Done::say(match (sent.note, sent.delivery) {
        (Some(note), _) => format!("Sent: {note}."),
        (None, Delivery::Queued) => "Sent. It is queued until the current turn ends.".to_owned(),
        (None, _) => "Sent.".to_owned(),
    }))
}

pub(super) async fn answer(client: &Client, form: &Fields) -> Result<Done> {
    let verdict = form.required("verdict")?;
    let for_thread = verdict == "allow-for-thread";
    let allow = for_thread || verdict == "allow";
    let message = form.text("reason").filter(|_| !allow);
    let request =
        AnswerApproval { approval: form.required("approval")?, allow, for_thread, message };
    let label = client.call(request).await?.label;
    Ok(Done::say(format!("{} on {label}.", if allow { "Approved" } else { "Denied" })))
}

pub(super) async fn answer_question(client: &Client, form: &Fields) -> Result<Done> {
    let number = |name| form.get(name).and_then(|typed| typed.parse::<u64>().ok());
    let answer = |index| {
        let chosen = || Vec::from_iter(form.all(&format!("choice-{index}"))).join(",");
        form.text(&format!("text-{index}")).unwrap_or_else(chosen)
    };
    let answers =
        (0..number("fields").unwrap_or_default()).take(Form::MAX_FIELDS).map(answer).collect();
    let (target, decline) = (form.required("target")?, form.has("decline"));
    let request =
        AnswerQuestion { target, position: number("position"), answers, decline, by_person: true };
    let label = client.call(request).await?.label;
    Ok(Done::say(format!("{} on {label}.", if decline { "Declined" } else { "Answered" })))
}

pub(super) async fn set_mode(client: &Client, form: &Fields) -> Result<Done> {
    let thread = client
        .call(SetMode { target: form.required("target")?, mode: form.required("mode")?.parse()? })
        .await?;
    Ok(Done::say(format!(
        "It is now in {}. {}",
        thread.runtime_mode,
        thread.note.unwrap_or_default()
    )))
}

pub(super) async fn stop(client: &Client, form: &Fields) -> Result<Done> {
    let (environment, target) = (form.text("machine"), form.required("target")?);
    let stopped = client.call(Stop { environment, target, reason: None, key: None }).await?;
    let status =
        stopped.thread.map(|thread| thread.status).or(stopped.task.map(|task| task.status));
    Ok(Done::say(match status.is_some_and(Status::is_final) {
        true => "Stopped, with everything below it.",
        false => "Stop requested, but not confirmed yet.",
    }))
}
