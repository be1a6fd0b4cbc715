//! What an agent has spent.

use std::fmt;

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Read from the model's cache, or written to it.
    pub cached_tokens: u64,
    /// In millionths of a US dollar, if the agent gives it.
    #[serde(rename = "costUsd", serialize_with = "in_dollars")]
    pub cost_micros: Option<u64>,
}

impl Usage {
    pub fn add(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.cost_micros =
            self.cost_micros.into_iter().chain(more.cost_micros).reduce(u64::saturating_add);
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input_tokens, output_tokens, cached_tokens, cost_micros } = self;
        write!(f, "{input_tokens} tokens in, {output_tokens} out, {cached_tokens} cached")?;
        cost_micros.map_or(Ok(()), |micros| write!(f, ", ${:.4}", dollars(micros)))
    }
}

fn dollars(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn in_dollars<S: Serializer>(micros: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
    micros.map(dollars).serialize(to)
}
