//! What each form asks of the node.

mod access;
mod code;
mod done;
mod work;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::json;

use self::done::Done;
use crate::fields::Fields;
use crate::{AppState, Clients, parts, prose};

pub(crate) async fn act(
    State(state): State<Arc<AppState>>,
    Extension(clients): Extension<Clients>,
    Path(action): Path<String>,
    body: Bytes,
) -> Response {
    let (form, client) = (&Fields::parse(&body), &clients.plain);
    let done = match action.as_str() {
        "invite" => access::invite(client, &state.invites, form).await,
        "link" => access::link(client, form).await,
        "access" => access::change(client, form).await,
        "send-ignored" => access::send_ignored(client, form).await,
        "revoke" => access::revoke(client, form).await,
        "unlink" => access::unlink(client, form).await,
        "forget" => access::forget(client, form).await,
        "start" => work::start(&clients.in_folder, form).await,
        "send" => work::send(client, form).await,
        "answer" => work::answer(client, form).await,
        "answer-question" => work::answer_question(client, form).await,
        "mode" => work::set_mode(client, form).await,
        "stop" => work::stop(client, form).await,
        "apply" => code::apply(client, form).await,
        "collect" => code::collect(client, form).await,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    done.map_or_else(refusal, |Done { toast, go }| {
        Json(json!({ "toast": toast.map(|text| prose::text(&text).into_string()), "outcome": null, "go": go })).into_response()
    })
}

/// The one action whose answer is a file.
pub(crate) async fn download(Extension(clients): Extension<Clients>, body: Bytes) -> Response {
    code::download(&clients.plain, &Fields::parse(&body)).await.unwrap_or_else(refusal)
}

/// The outcome is shown in the form, and the toast only if that is gone.
fn refusal(error: envlink_policy::Error) -> Response {
    let (toast, outcome) =
        (prose::sentence(&error.message).into_string(), parts::error(&error).into_string());
    (
        StatusCode::UNPROCESSABLE_ENTITY,
        Json(json!({ "toast": toast, "outcome": outcome, "go": null })),
    )
        .into_response()
}
