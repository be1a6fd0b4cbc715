//! The console in the browser: a client of the node that shows what it says and decides nothing.
//!
//! The browser gets one empty page, and exchanges a single-use link or a device's code for a session.
//! Each view is then a stream of server-sent events: `pages` renders it, and `live` sends it again
//! whenever it changes. Forms go to `actions`. Every request passes `same_origin` first.
//!
//! This crate is internal to envlink and has no stable API.

mod actions;
mod assets;
mod checkout;
mod fields;
mod highlight;
mod icons;
mod invites;
mod live;
mod markdown;
mod pages;
mod parts;
mod prose;
mod same_origin;
mod session;

use std::net::{Ipv4Addr, SocketAddr};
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
use crate::session::{OwnerSession, Sessions};

pub struct Console {
    listener: TcpListener,
    state: Arc<AppState>,
}

/// The clients of the node through which one session acts.
#[derive(Clone)]
pub struct Clients {
    /// Calls from no folder, so that the node has no repository to look through.
    pub plain: Client,
    /// Calls from `folder`, for a new task, which may work there or take its code along.
    pub in_folder: Client,
    pub folder: Option<PathBuf>,
}

/// What every request shares.
struct AppState {
    /// The one origin that the console answers to.
    origin: String,
    sessions: Sessions,
    invites: Invites,
}

impl Console {
    /// Fails unless the node recognises the caller as its owner. Also returns the address that opens it, once.
    pub async fn for_owner(clients: Clients) -> Result<(Self, Secret)> {
        clients.plain.stream(WatchOverview {}).await?.next().await.transpose()?;
        // Never a port that could be guessed: a server that had it earlier could have left a service
        // worker in the browser, which would be handed the link.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_serve)?;
        let origin = format!("http://{}", listener.local_addr().map_err(cannot_serve)?);
        let (session, key) = OwnerSession::new()?;
        // A browser sends the part after `#` to no server.
        let link = format!("{origin}/#key={}", key.expose()).into();
        Ok((Self::new(listener, origin, Sessions::Owner(session, clients.into())), link))
    }

    /// For an HTTPS proxy at `origin` to put in front. `owner` serves only to exchange codes for tokens.
    pub async fn for_devices(owner: Client, address: SocketAddr, origin: String) -> Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|cause| {
            Error::invalid(format!("cannot serve the console on {address}: {cause}"))
                .help("choose another port with `listen` under [console] in the config")
        })?;
        Ok(Self::new(listener, origin, Sessions::Devices { owner, pairing: Default::default() }))
    }

    fn new(listener: TcpListener, origin: String, sessions: Sessions) -> Self {
        Self {
            listener,
            state: Arc::new(AppState { origin, sessions, invites: Invites::default() }),
        }
    }

    pub fn listening(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(cannot_serve)
    }

    pub async fn serve(self) -> Result<()> {
        let in_session = Router::new()
            .route("/live/", get(live::view))
            .route("/live/{*path}", get(live::view))
            .route("/do/fetch", post(actions::download))
            .route("/do/{action}", post(actions::act))
            .route_layer(from_fn_with_state(self.state.clone(), session::require));
        let routes = Router::new()
            .route("/", get(assets::page))
            .route("/assets/{name}", get(assets::file))
            .route("/session", post(session::begin))
            .merge(in_session)
            .layer(from_fn_with_state(self.state.clone(), same_origin::guard))
            .with_state(self.state);
        axum::serve(self.listener, routes).await.map_err(cannot_serve)
    }
}

impl AppState {
    fn is_for_devices(&self) -> bool {
        matches!(self.sessions, Sessions::Devices { .. })
    }
}

/// A page that redirects to `link`. Other users can read a browser's arguments, so the browser is given a
/// private file with this page instead.
pub fn redirect_page(link: &Secret) -> String {
    let page = html! {
        (DOCTYPE)
        meta charset="utf-8";
        meta http-equiv="refresh" content={ "0;url=" (link.expose()) };
        title { "envlink" }
        a href=(link.expose()) { "Open the console" }
    };
    page.into_string()
}

fn cannot_serve(cause: std::io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("cannot serve the console on loopback: {cause}"))
}
