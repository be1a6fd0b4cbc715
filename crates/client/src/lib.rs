//! The typed client of a node's control socket. The CLI, the MCP server and the console are built on it.
//!
//! This crate is internal to envlink and has no stable API.

mod attached;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

pub use attached::AttachedTask;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use envlink_api::status::{self, Failure};
use envlink_api::{Call, Caller, GetEnvironment, Headers, Replies};
use envlink_platform::{Home, socket};
use envlink_policy::{Code, Error, Result, Secret, limits};
use futures::{StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tonic::transport::{Channel, Endpoint};

/// Ten seconds in all.
const RESTART_TRIES: u32 = 50;
const RESTART_PAUSE: Duration = Duration::from_millis(200);
const BUSY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_BUSY_PAUSE: Duration = Duration::from_secs(2);
/// A batch of output fits in one HTTP/2 frame. Each frame costs both ends a system call or more.
const FRAME_BYTES: u32 = 1 << 20;

/// It connects on its first call, and again after the node has restarted.
#[derive(Clone)]
pub struct Client {
    home: Home,
    channel: Arc<Mutex<Channel>>,
    headers: Headers,
}

/// Tells a connection that could not be made from one that broke, through the layers of tonic.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoConnection(ErrorKind);

impl Client {
    pub fn new(home: Home, caller: Caller) -> Self {
        let channel = Arc::new(Mutex::new(channel(home.clone())));
        let owner_token = owner_token(&home);
        Self { home, channel, headers: Headers::local(Caller { owner_token, ..caller }) }
    }

    /// A client on the same connection, for the device that has this token.
    #[must_use]
    pub fn for_device(&self, token: Secret) -> Self {
        let caller = Caller {
            device_token: Some(token),
            owner_token: owner_token(&self.home),
            ..Caller::default()
        };
        Self { headers: Headers::local(caller), ..self.clone() }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// While the node is too busy for it, it waits.
    pub async fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        let mut pauses = BusyPauses::new();
        loop {
            match self.call_once(request.clone()).await {
                Err(error) if error == status::busy() => pauses.wait().await,
                other => return other,
            }
        }
    }

    pub async fn stream<T: Send + 'static, C: Call<Reply = Replies<T>>>(
        &self,
        request: C,
    ) -> Result<Replies<T, Error>> {
        let client = self.clone();
        Ok(self.call(request).await?.map_err(move |failure| client.error(failure)).boxed())
    }

    async fn call_once<C: Call>(&self, request: C) -> Result<C::Reply> {
        let connection = self.channel.lock().clone();
        let reply = request.send(connection, self.headers.clone()).await;
        reply.map_err(|failure| self.error(failure))
    }

    /// If `error` says that the node has gone, waits a little for it to be restarted.
    pub async fn comes_back_after(&self, error: &Error) -> bool {
        for _ in (0..RESTART_TRIES).filter(|_| error.code == Code::NodeUnreachable) {
            tokio::time::sleep(RESTART_PAUSE).await;
            if self.call(GetEnvironment { environment: None }).await.is_ok() {
                return true;
            }
        }
        false
    }

    /// Whether `error` says that no node runs here, and not that one runs and did not answer.
    pub fn found_no_node(&self, error: &Error) -> bool {
        *error == self.no_node()
    }

    fn no_node(&self) -> Error {
        let message = format!("no node is running in {}", self.home.path().display());
        Error::new(Code::NodeUnreachable, message).help("start it with `envlink serve`")
    }

    fn error(&self, failure: Failure) -> Error {
        let status = match failure {
            Failure::Refused(error) => {
                if error == status::busy() {
                    // The old connection closes with its last call, which gives the node its file back.
                    *self.channel.lock() = channel(self.home.clone());
                }
                return error;
            }
            Failure::TooLarge => {
                return Error::new(
                    Code::LimitExceeded,
                    "the request is far over the limit on its size",
                )
                .help(format!("a task or message may have {} characters", limits::MESSAGE.max));
            }
            Failure::Unreadable => {
                // Not `NodeUnreachable`: it answers, so whoever waits for its return would never stop.
                return Error::new(
                    Code::OrchestrationError,
                    "the node runs a different version of envlink than this program",
                )
                .help("run `envlink service restart`, or start `envlink serve` again");
            }
            Failure::Transport(status) => status,
        };
        let mut causes =
            std::iter::successors(std::error::Error::source(&*status), |error| error.source());
        let home = self.home.path().display();
        let (message, help) = match causes.find_map(|error| error.downcast_ref()) {
            Some(NoConnection(ErrorKind::PermissionDenied)) => (
                format!("the node in {home} belongs to another user"),
                "run this as that user, or choose another --home",
            ),
            Some(_) => return self.no_node(),
            None => (
                format!("the node in {home} stopped before it had answered"),
                "start it again with `envlink serve`",
            ),
        };
        Error::new(Code::NodeUnreachable, message).help(help)
    }
}

fn owner_token(home: &Home) -> Option<Secret> {
    std::fs::read_to_string(home.owner_token()).ok().map(Into::into)
}

struct BusyPauses(ExponentialBackoff);

impl BusyPauses {
    fn new() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(BUSY_PAUSE).with_jitter();
        Self(pauses.with_max_delay(LONGEST_BUSY_PAUSE).without_max_times().build())
    }

    async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(LONGEST_BUSY_PAUSE)).await;
    }
}

fn channel(home: Home) -> Channel {
    let connector = tower::service_fn(move |_| {
        let home = home.clone();
        async move {
            socket::connect(&home)
                .await
                .map(TokioIo::new)
                .map_err(|error| NoConnection(error.kind()))
        }
    });
    Endpoint::from_static("http://envlink")
        .max_frame_size(FRAME_BYTES)
        .connect_with_connector_lazy(connector)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_of_another_version_is_not_waited_for() {
        let home = Home::at(&std::env::temp_dir().join("envlink-absent")).unwrap();
        let error = Client::new(home, Caller::default()).error(Failure::Unreadable);
        assert_eq!(error.code, Code::OrchestrationError);
        assert!(error.help.unwrap().contains("envlink service restart"));
    }
}
