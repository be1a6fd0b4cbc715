//! What anyone on this machine may fetch. None of it says anything about the node.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use crate::icons::Icon;

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),+] };
}

const STYLES: &[(&str, &str)] = files![
    "base.css",
    "frame.css",
    "parts.css",
    "forms.css",
    "approvals.css",
    "machines.css",
    "threads.css",
    "thread.css"
];
const SCRIPTS: &[(&str, &str)] =
    files!["main.js", "forms.js", "live.js", "morph.js", "notify.js", "screen.js", "session.js",];
const IMAGES: &[(&str, &str)] = files!["icon.svg"];

pub(crate) async fn file(Path(name): Path<String>) -> Response {
    let kinds = [
        (STYLES, "text/css; charset=utf-8"),
        (SCRIPTS, "text/javascript; charset=utf-8"),
        (IMAGES, "image/svg+xml"),
    ];
    let found = kinds.into_iter().find_map(|(files, kind)| {
        let (_, content) = files.iter().find(|(own, _)| *own == name)?;
        Some(([(header::CONTENT_TYPE, kind)], *content))
    });
    found.ok_or(StatusCode::NOT_FOUND).into_response()
}

/// The page that every view is rendered into, with the messages for when no view is available.
pub(crate) async fn page() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "envlink" }
                link rel="icon" href="/assets/icon.svg";
                @for (name, _) in STYLES { link rel="stylesheet" href={ "/assets/" (name) }; }
                script type="module" src="/assets/main.js" {}
            }
            body {
                div id="view" {}
                div id="toast" role="status" {}
                (outage("locked", Icon::Lock, "This browser has no session", html! {
                    "A link works once, for 15 minutes. Run " code { "envlink console" }
                    " for a new one."
                }))
                (outage("lost", Icon::Plug, "The console has stopped", html! {
                    "Your threads are not affected. Run " code { "envlink console" }
                    " to open it again."
                }))
                (outage("down", Icon::Plug, "The node is not running", html! {
                    "Start it with " code { "envlink serve" }
                    ". This page carries on by itself when it is back."
                }))
                noscript { p.outage { "The console needs JavaScript." } }
            }
        }
    }
}

fn outage(id: &str, icon: Icon, heading: &str, advice: Markup) -> Markup {
    html! {
        div.outage id=(id) role="alert" hidden {
            div.card.empty { (icon) h2 { (heading) } p { (advice) } p.cause {} }
        }
    }
}
