//! The console in the browser: a client of the node that shows what it says and decides nothing.
//!
//! The browser gets one empty page, and exchanges a single-use link for a session. Each view is then a
//! stream of server-sent events: `pages` renders it, and `live` sends it again whenever it changes.
//! Forms go to `actions`. Every request passes `same_origin` first.
//!
//! This crate is internal to envlink and has no stable API.

mod actions;
mod assets;
mod fields;
mod icons;
mod invites;
mod live;
mod pages;
mod parts;
mod same_origin;
mod session;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use envlink_api::WatchOverview;
use envlink_client::Client;
use envlink_policy::{Code, Error, Result, Secret};
use futures::StreamExt;
use maud::{DOCTYPE, html};
use tokio::net::TcpListener;

use crate::invites::Invites;
use crate::session::Sessions;

pub struct Console {
    listener: TcpListener,
    state: Arc<AppState>,
    link: Secret,
}

/// The console's clients of the node.
pub struct Clients {
    /// Calls from no folder, so that the node has no repository to look through.
    pub plain: Client,
    /// Calls from `folder`, for a new task, which may work there or take its code along.
    pub in_folder: Client,
    pub folder: Option<PathBuf>,
}

/// What every request shares.
struct AppState {
    clients: Clients,
    /// The one name that the console answers to.
    host: String,
    sessions: Sessions,
    invites: Invites,
}

impl Console {
    /// Fails unless the node recognises the caller as its owner.
    pub async fn open(clients: Clients) -> Result<Self> {
        clients.plain.stream(WatchOverview {}).await?.next().await.transpose()?;

        // Never a port that could be guessed: a server that had it earlier could have left a service
        // worker in the browser, which would be handed the link.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_serve)?;
        let host = listener.local_addr().map_err(cannot_serve)?.to_string();
        let (sessions, key) = Sessions::new()?;
        // A browser sends the part after `#` to no server.
        let link = format!("http://{host}/#key={}", key.expose()).into();
        Ok(Self {
            listener,
            state: Arc::new(AppState { clients, host, sessions, invites: Invites::default() }),
            link,
        })
    }

    /// The address that opens the console, once.
    pub fn link(&self) -> &Secret {
        &self.link
    }

    /// A page that redirects to the link. Other users can read a browser's arguments, so the browser is
    /// given a private file with this page instead.
    pub fn redirect_page(&self) -> String {
        let page = html! {
            (DOCTYPE)
            meta charset="utf-8";
            meta http-equiv="refresh" content={ "0;url=" (self.link.expose()) };
            title { "envlink" }
            a href=(self.link.expose()) { "Open the console" }
        };
        page.into_string()
    }

    pub async fn serve(self) -> Result<()> {
        let owners = Router::new()
            .route("/live/", get(live::view))
            .route("/live/{*path}", get(live::view))
            .route("/do/{action}", post(actions::act))
            .route_layer(from_fn_with_state(self.state.clone(), session::require));
        let routes = Router::new()
            .route("/", get(assets::page))
            .route("/assets/{name}", get(assets::file))
            .route("/session", post(session::begin))
            .merge(owners)
            .layer(from_fn_with_state(self.state.clone(), same_origin::guard))
            .with_state(self.state);
        axum::serve(self.listener, routes).await.map_err(cannot_serve)
    }
}

fn cannot_serve(cause: std::io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("cannot serve the console on loopback: {cause}"))
}
