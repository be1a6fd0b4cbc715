//! What a tool call has printed, and its exit status. The protocol leaves open where these go.

use serde_json::Value;

/// In what the tool returned.
const EXIT_CODES: [&str; 3] = ["/exit_code", "/exitCode", "/metadata/exit"];
const OUTPUTS: [&str; 4] = ["", "/aggregated_output", "/formatted_output", "/output"];
/// In an update's metadata, by a convention for editors that show a terminal.
const TERMINAL_EXIT: &str = "/terminal_exit/exit_code";
const TERMINAL_PIECES: [&str; 2] = ["/terminal_output/data", "/terminal_output_delta/data"];
/// Of each end of the output. It is more than a transcript keeps.
const KEPT_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Printed {
    pub(super) output: String,
    pub(super) exit_code: Option<i64>,
}

impl Printed {
    pub(super) fn update(&mut self, content: &[String], returned: &Value, meta: &Value) {
        self.output.extend(TERMINAL_PIECES.iter().find_map(|place| meta.pointer(place)?.as_str()));
        let whole =
            OUTPUTS.iter().find_map(|place| Some(returned.pointer(place)?.as_str()?.to_owned()));
        if let Some(whole) = whole.or_else(|| (!content.is_empty()).then(|| content.join("\n"))) {
            self.output = whole;
        }
        if self.output.len() > 3 * KEPT_BYTES {
            let [head, tail] = [KEPT_BYTES, self.output.len() - KEPT_BYTES]
                .map(|at| self.output.floor_char_boundary(at));
            self.output.drain(head..tail);
            self.output.shrink_to_fit();
        }
        let codes = EXIT_CODES
            .iter()
            .map(|place| returned.pointer(place))
            .chain([meta.pointer(TERMINAL_EXIT)]);
        self.exit_code = codes.flatten().find_map(Value::as_i64).or(self.exit_code);
    }
}
