//! What anyone who reaches the console may fetch. None of it says anything about the node.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use crate::AppState;
use crate::icons::Icon;

type Files = &'static [(&'static str, &'static [u8])];

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_bytes!(concat!("../assets/", $name)))),+] };
}

const STYLES: Files = files![
    "base.css",
    "frame.css",
    "parts.css",
    "forms.css",
    "approvals.css",
    "machines.css",
    "threads.css",
    "thread.css",
    "transcript.css",
];
const SCRIPTS: Files = files![
    "main.js",
    "drafts.js",
    "forms.js",
    "live.js",
    "morph.js",
    "notify.js",
    "screen.js",
    "session.js",
    "transcript.js",
];

pub(crate) async fn file(Path(name): Path<String>) -> Response {
    let kinds: [(Files, &str); _] = [
        (STYLES, "text/css; charset=utf-8"),
        (SCRIPTS, "text/javascript; charset=utf-8"),
        (files!["icon.svg"], "image/svg+xml"),
        (files!["icon.png"], "image/png"),
        (files!["app.webmanifest"], "application/manifest+json"),
    ];
    let found = kinds.into_iter().find_map(|(files, kind)| {
        let (_, content) = files.iter().find(|(own, _)| *own == name)?;
        Some(([(header::CONTENT_TYPE, kind)], *content))
    });
    found.ok_or(StatusCode::NOT_FOUND).into_response()
}

/// The page that every view is rendered into, with the messages for when no view is available.
pub(crate) async fn page(State(state): State<Arc<AppState>>) -> Markup {
    let is_device = state.is_for_devices();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "envlink" }
                link rel="icon" href="/assets/icon.svg";
                @if is_device {
                    link rel="manifest" href="/assets/app.webmanifest";
                    link rel="apple-touch-icon" href="/assets/icon.png";
                }
                @for (name, _) in STYLES { link rel="stylesheet" href={ "/assets/" (name) }; }
                script type="module" src="/assets/main.js" {}
            }
            body data-device[is_device] {
                div id="view" {}
                div id="toast" role="status" {}
                @if is_device { (device_outages()) } @else { (owner_outages()) }
                (outage("down", Icon::Plug, "The node is not running", html! {
                    p { "Start it with " code { "envlink serve" } ". This page reconnects automatically." }
                }))
                (outage("frozen", Icon::Plug, "The node is not answering", html! {
                    p { "This page may be out of date. It reconnects automatically." }
                }))
                (outage("crowded", Icon::List, "Too many windows are open", html! {
                    p { "A browser can keep five views of the console up to date. Close or hide another to resume this one." }
                }))
                noscript { p.outage { "The console needs JavaScript." } }
            }
        }
    }
}

fn owner_outages() -> Markup {
    html! {
        (outage("locked", Icon::Lock, "This browser has no session", html! {
            p { "A link works once, for 15 minutes. Run " code { "envlink console" } " for a new one." }
        }))
        (outage("lost", Icon::Plug, "The console has stopped", html! {
            p { "Your threads are not affected. Run " code { "envlink console" } " to open it again." }
        }))
    }
}

fn device_outages() -> Markup {
    html! {
        (outage("locked", Icon::Lock, "This device is not paired", html! {
            p { "Run " code { "envlink device add" } " on the machine, and type the code that it prints." }
            form.buttons id="pair" {
                input type="text" name="code" required aria-label="Code" placeholder="ABCD-EFGH"
                    autocomplete="one-time-code" autocapitalize="characters" spellcheck="false";
                button.button.primary { "Pair" }
            }
        }))
        (outage("lost", Icon::Plug, "The machine cannot be reached", html! {
            p { "It may be asleep, or this device offline. This page reconnects automatically." }
        }))
    }
}

fn outage(id: &str, icon: Icon, heading: &str, advice: Markup) -> Markup {
    html! {
        div.outage id=(id) role="alertdialog" aria-modal="true" aria-label=(heading) hidden {
            div.card.empty { (icon) h1 { (heading) } (advice) p.cause role="alert" {} }
        }
    }
}
