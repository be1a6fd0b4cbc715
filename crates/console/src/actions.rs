//! What each form asks of the node.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use envlink_api::{
    AnswerApproval, AnswerQuestion, ChangeGrant, CreateInvite, Delegate, DeleteLink, Linked,
    RedeemInvite, RevokeGrant, SendMessage, Stop,
};
use envlink_client::Client;
use envlink_lifecycle::{Delivery, Form, SendMode, Status, TaskSpec};
use envlink_policy::text::printable;
use envlink_policy::{Code, Error, Result, RuntimeMode, duration};
use maud::Markup;
use serde_json::json;

use crate::fields::Fields;
use crate::invites::CreatedInvite;
use crate::pages::{grant, start};
use crate::{AppState, Clients, parts};

/// What the page is to do next.
#[derive(Default)]
struct Done {
    /// A brief notification.
    toast: Option<String>,
    /// Shown in the form, until it is sent again.
    outcome: Option<Markup>,
    go: Option<String>,
}

impl Done {
    fn say(text: impl AsRef<str>) -> Self {
        Self { toast: Some(printable(text.as_ref())), ..Self::default() }
    }

    fn at(self, address: impl Into<String>) -> Self {
        Self { go: Some(address.into()), ..self }
    }
}

pub(crate) async fn act(
    State(state): State<Arc<AppState>>,
    Path(action): Path<String>,
    body: Bytes,
) -> Response {
    let (form, client) = (&Fields::parse(&body), &state.clients.plain);
    let done = match action.as_str() {
        "answer" => answer(client, form).await,
        "answer-question" => answer_question(client, form).await,
        "invite" => invite(&state, form).await,
        "link" => link(client, form).await,
        "access" => access(client, form).await,
        "revoke" => revoke(client, form).await,
        "unlink" => unlink(client, form).await,
        "start" => start(&state.clients, form).await,
        "send" => send(client, form).await,
        "stop" => stop(client, form).await,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let (status, Done { toast, outcome, go }) = match done {
        Ok(done) => (StatusCode::OK, done),
        Err(error) => {
            let outcome = Some(parts::error(&error));
            (StatusCode::UNPROCESSABLE_ENTITY, Done { outcome, ..Done::say(error.message) })
        }
    };
    let outcome = outcome.map(Markup::into_string);
    (status, Json(json!({ "toast": toast, "outcome": outcome, "go": go }))).into_response()
}

async fn answer(client: &Client, form: &Fields) -> Result<Done> {
    let verdict = form.required("verdict")?;
    let for_thread = verdict == "allow-for-thread";
    let allow = for_thread || verdict == "allow";
    let message = form.text("reason").filter(|_| !allow);
    let request =
        AnswerApproval { approval: form.required("approval")?, allow, for_thread, message };
    let label = client.call(request).await?.label;
    Ok(Done::say(format!("{} on {label}.", if allow { "Approved" } else { "Denied" })))
}

async fn answer_question(client: &Client, form: &Fields) -> Result<Done> {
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

async fn invite(state: &AppState, form: &Fields) -> Result<Done> {
    let valid_for = form.get("valid-for").map(duration::parse).transpose()?;
    let request = CreateInvite {
        grant: grant::read(form)?,
        addresses: form.words("addresses"),
        valid_for,
        mutual: form.has("mutual"),
    };
    let grant_lifetime = request.grant.expires_in.flatten();
    let invitation = state.clients.plain.call(request).await?;
    let address = format!("#/machines/invite/{}", invitation.invite_id);
    state.invites.add(CreatedInvite { invitation, grant_lifetime });
    Ok(Done::default().at(address))
}

async fn link(client: &Client, form: &Fields) -> Result<Done> {
    let request = RedeemInvite {
        invite: form.required("invite")?.into(),
        label: form.parsed("label")?,
        addresses: form.words("addresses"),
        grant: form.has("back").then(|| grant::read(form)).transpose()?,
        own_addresses: if form.has("back") { form.words("own-addresses") } else { Vec::new() },
    };
    let Linked { link, grant, note } = client.call(request).await?;
    let back = grant.map(|given| format!(" It has {} access here.", given.grant.access));
    let note = note.map(|note| format!(" Note that {note}."));
    let more = String::from_iter(back.into_iter().chain(note));
    Ok(Done::say(format!("Linked to {} with {} access.{more}", link.label, link.access))
        .at("#/machines"))
}

async fn access(client: &Client, form: &Fields) -> Result<Done> {
    let request = ChangeGrant {
        peer: form.required("machine")?,
        change: grant::read(form)?,
        if_revision: Some(form.required("revision")?),
    };
    let changed = client.call(request).await?;
    let (label, before, after) = (changed.after.label, changed.before, changed.after.grant);
    let text = match before == after {
        true => format!("{label} has {after}. Nothing was changed."),
        false => format!("{label} now has {after}. It had {before}."),
    };
    Ok(Done::say(text).at("#/machines"))
}

async fn revoke(client: &Client, form: &Fields) -> Result<Done> {
    let label = client.call(RevokeGrant { peer: form.required("machine")? }).await?.label;
    Ok(Done::say(format!("Revoked the access of {label}.")).at("#/machines"))
}

async fn unlink(client: &Client, form: &Fields) -> Result<Done> {
    let unlinked = client.call(DeleteLink { peer: form.required("machine")? }).await?;
    let note = unlinked.note.map_or(".".to_owned(), |note| format!(": {note}"));
    Ok(Done::say(format!("Gave up the link to {}{note}", unlinked.label)).at("#/machines"))
}

async fn start(clients: &Clients, form: &Fields) -> Result<Done> {
    // A form without it has lost its choices, and to inherit could be broader than what was chosen.
    form.required("mode")?;
    let brief = TaskSpec {
        message: form.required("task")?,
        title: form.text("title"),
        ..start::read(form)?
    };
    let client = &clients.in_folder;
    let environment = form.text("machine");
    if brief.asked.runtime.is_none()
        && let Some(shown) = form.parsed::<RuntimeMode>("inherited")?
    {
        // The machine, the project or a ceiling may have changed since the form was rendered.
        let preview = start::dry_run(environment.clone(), brief.clone());
        let mode = client.call(preview).await?.runtime_mode;
        if mode > shown {
            let message = format!("it would now inherit {mode}, and the form showed {shown}");
            return Err(Error::new(Code::RequestConflict, message)
                .help("nothing was started; check the mode, and start it again"));
        }
    }
    let request = Delegate { environment, brief, ..Delegate::default() };
    Ok(Done::default().at(format!("#/tasks/{}", client.call(request).await?.task_id)))
}

async fn send(client: &Client, form: &Fields) -> Result<Done> {
    let request = SendMessage {
        environment: form.text("machine"),
        target: form.required("target")?,
        message: form.required("message")?,
        mode: form.parsed("mode")?.unwrap_or(SendMode::Auto),
        key: None,
        files: Vec::new(),
        sync: form.text("sync").is_some(),
        proceed: form.has("proceed"),
    };
    let sent = client.call(request).await?;
    Ok(Done::say(match (sent.note, sent.delivery) {
        (Some(note), _) => format!("Sent: {note}."),
        (None, Delivery::Queued) => "Sent. It is answered after the turn under way.".to_owned(),
        (None, _) => "Sent.".to_owned(),
    }))
}

async fn stop(client: &Client, form: &Fields) -> Result<Done> {
    let (environment, target) = (form.text("machine"), form.required("target")?);
    let stopped = client.call(Stop { environment, target, reason: None, key: None }).await?;
    let status =
        stopped.thread.map(|thread| thread.status).or(stopped.task.map(|task| task.status));
    Ok(Done::say(match status.is_some_and(Status::is_final) {
        true => "Stopped, with everything below it.",
        false => "Told to stop. That has not been confirmed yet.",
    }))
}
