//! What is put before a message, so that an agent takes it as its thread's modes require.

use envlink_policy::text::is_hidden;
use envlink_policy::{InteractionMode, Modes};

use crate::driver::{Driver, LaunchMode};

const PLAN_PREAMBLE: &str = "You are in plan mode. Read what you need, but edit nothing and run \
                             no commands: they would be rejected. Reply with your plan or answer.";

/// What agents begin their own commands with. All take `/`, and Gemini takes `$` too.
const COMMAND_PREFIXES: &[char] = &['/', '$', '!', '#', '@', ':', '%', '&', '\\'];

/// The text that goes before `message`, if it needs any.
pub(crate) fn for_message(driver: &Driver, modes: Modes, message: &str) -> Option<&'static str> {
    if driver.is_known() && modes.interaction == InteractionMode::Plan {
        return Some(PLAN_PREAMBLE);
    }
    // An agent runs its own commands unasked, and some write, install or execute things.
    (LaunchMode::of(modes) != LaunchMode::Unrestricted && is_command(message))
        .then_some("The message follows.")
}

/// Whether an agent could take `message` for one of its own commands.
pub(crate) fn is_command(message: &str) -> bool {
    // JavaScript trims more than white space: a byte-order mark, for one.
    message
        .trim_start_matches(|c: char| c.is_whitespace() || is_hidden(c))
        .starts_with(COMMAND_PREFIXES)
}
