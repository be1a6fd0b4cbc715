//! The typed client of a node's control socket. The CLI, the MCP server and the console are built on it.
//!
//! This crate is internal to envlink and has no stable API.

use std::io::ErrorKind;
use std::time::Duration;

use envlink_api::status::Failure;
use envlink_api::{Call, Caller, GetEnvironment, Headers, Replies};
use envlink_platform::{Home, socket};
use envlink_policy::{Code, Error, Result, limits};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

/// Ten seconds in all.
const RESTART_TRIES: u32 = 50;
const RESTART_PAUSE: Duration = Duration::from_millis(200);

/// It connects on its first call, and again after the node has restarted.
#[derive(Clone)]
pub struct Client {
    home: Home,
    channel: Channel,
    headers: Headers,
}

/// Tells a connection that could not be made from one that broke, through the layers of tonic.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoConnection(ErrorKind);

impl Client {
    pub fn new(home: Home, caller: Caller) -> Self {
        let place = home.clone();
        let connector = tower::service_fn(move |_| {
            let home = place.clone();
            async move {
                socket::connect(&home)
                    .await
                    .map(TokioIo::new)
                    .map_err(|error| NoConnection(error.kind()))
            }
        });
        let channel =
            Endpoint::from_static("http://envlink").connect_with_connector_lazy(connector);
        Self { home, channel, headers: Headers::local(caller) }
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        request
            .send(self.channel.clone(), self.headers.clone())
            .await
            .map_err(|failure| self.error(failure))
    }

    pub async fn stream<T: 'static, C: Call<Reply = Replies<T>>>(
        &self,
        request: C,
    ) -> Result<Replies<T, Error>> {
        let (replies, client) = (self.call(request).await?, self.clone());
        Ok(replies.map(move |reply| reply.map_err(|failure| client.error(failure))).boxed())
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
            Failure::Refused(error) => return error,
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
                    "the node is another version of envlink than this program",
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
                format!("the node in {home} is another user's"),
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
