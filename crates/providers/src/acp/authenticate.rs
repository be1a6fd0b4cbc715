//! Asking an agent to use the login that it has saved, which some do only after `authenticate`.

use agent_client_protocol::v1::schema::AuthenticateRequest;
use envlink_policy::Code;

use super::Connection;
use crate::failure::Failure;

impl Connection {
    /// Logs in if that could fix `failure`, and tells whether the request is worth sending again.
    pub(crate) async fn log_in_after(&mut self, failure: &Failure) -> bool {
        if !matches!(failure, Failure::Refused { .. }) || failure.code() != Code::ProviderAuth {
            return false;
        }
        while let Some(method) = self.logins.methods.pop_front() {
            let timeout = self.logins.timeout;
            let request = self.request(AuthenticateRequest::new(method));
            match tokio::time::timeout(timeout, request).await {
                Ok(Ok(_)) => return true,
                Ok(Err(_)) => {}
                Err(_) => self.logins.methods.clear(),
            }
        }
        false
    }
}
