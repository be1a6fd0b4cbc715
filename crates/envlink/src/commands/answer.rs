//! `answer`.

use envlink_api::AnswerQuestion;
use envlink_client::Client;
use envlink_lifecycle::Question;
use envlink_policy::Result;

use crate::input;
use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink answer 3f9a postgres 'keep the old table for a week'
  pass show npm | envlink answer 3f9a -

`envlink show ID` shows the question.")]
pub(crate) struct Answer {
    /// The thread that asks, or a task that waits for it
    id: String,
    /// One answer for each field: a choice's text or number, or your own text; - reads it from standard input
    #[arg(value_name = "TEXT")]
    answers: Vec<String>,
    /// The question's position, so that a late answer cannot go to the next question [default: the open question]
    #[arg(long)]
    position: Option<u64>,
    /// Decline to answer, and let the agent continue
    #[arg(long, conflicts_with = "answers")]
    decline: bool,
}

impl Answer {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { id: target, answers, position, decline } = self;
        let read =
            |typed| input::text(typed).map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
        let answers = answers.into_iter().map(read).collect::<Result<_>>()?;
        let request = AnswerQuestion { target, answers, position, decline, by_person: true };
        output.result(&client.call(request).await?, |question| {
            format!(
                "{} the question of thread {} on \"{}\".",
                if decline { "Declined" } else { "Answered" },
                question.thread_id,
                question.label
            )
        })
    }
}

/// With a prefix on every line, so that none can be mistaken for envlink's own output.
pub(super) fn describe(question: &Question) -> String {
    let lines: String =
        question.form.describe().lines().map(|line| format!("\n  | {line}")).collect();
    format!("an agent on \"{}\" asks:{lines}", question.label)
}

pub(super) fn how_to_answer(Question { thread_id, position, form, .. }: &Question) -> String {
    let places: String =
        form.fields.iter().map(|field| if field.secret { " -" } else { " TEXT" }).collect();
    format!("Answer with `envlink answer {thread_id} --position {position}{places}`.")
}
