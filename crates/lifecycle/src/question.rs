//! What an agent asks of whoever started its task. An answer grants nothing, so it is no approval.

use std::fmt::Write;

use envlink_policy::text::{one_line, quoted};
use envlink_policy::{EnvironmentId, Error, Label, Result, ThreadId, limits, words};
use jiff::Timestamp;
use serde::Serialize;

use crate::Position;

/// It never times out, and it dies with its run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub environment_id: EnvironmentId,
    pub label: Label,
    pub thread_id: ThreadId,
    /// Its place in that thread's transcript, which tells it from the thread's other questions.
    pub position: Position,
    #[serde(flatten)]
    pub form: Form,
    pub opened_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Form {
    pub message: String,
    /// Each takes one answer.
    pub fields: Vec<Field>,
    /// It has a secret, or comes from a server that the agent uses.
    pub needs_person: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub text: String,
    pub choices: Vec<String>,
    pub takes_several: bool,
    /// It takes an answer that is none of the choices.
    pub takes_text: bool,
    pub takes_number: bool,
    pub optional: bool,
    pub secret: bool,
}

/// What an answer means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reading<'a> {
    Nothing,
    /// By their places, from 0.
    Choices(Vec<usize>),
    Text(&'a str),
}

impl Question {
    /// Machines may have different labels for the one that asks.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.thread_id, self.position, &self.form)
            == (&other.thread_id, other.position, &other.form)
    }
}

impl Form {
    pub const MAX_FIELDS: usize = 32;
    const MAX_CHOICES: usize = 64;
    const MAX_LENGTH: usize = 1_000;

    /// One question, which takes one of `choices` or other words.
    pub fn of_question(question: &str, choices: Vec<String>) -> Result<Self> {
        limits::REASON.check_text(question)?;
        if question.trim().is_empty() {
            return Err(Error::invalid("the question is empty"));
        }
        let field = Field { choices, takes_text: true, ..Field::default() };
        let form = Self { message: question.to_owned(), fields: vec![field], needs_person: false };
        form.bounded().ok_or_else(|| {
            Error::invalid(format!("a question has at most {} choices", Self::MAX_CHOICES))
        })
    }

    /// The same with each text on one short line. `None` if it has too many parts to ask anyone.
    pub fn bounded(mut self) -> Option<Self> {
        self.message = one_line(&self.message, limits::REASON.max);
        for Field { text, choices, .. } in &mut self.fields {
            choices.iter_mut().chain([text]).for_each(|own| *own = one_line(own, Self::MAX_LENGTH));
        }
        let is_short = |field: &Field| field.choices.len() <= Self::MAX_CHOICES;
        (self.fields.len() <= Self::MAX_FIELDS && self.fields.iter().all(is_short)).then_some(self)
    }

    /// What each of the `answers` means. Those for optional fields at the end may be left out.
    pub fn read<'a>(&self, answers: &'a [String]) -> Result<Vec<Reading<'a>>> {
        if answers.len() > self.fields.len() {
            let message = format!(
                "that question takes {} answers, and got {}",
                self.fields.len(),
                answers.len()
            );
            return Err(Error::invalid(message).help("put an answer of several words in quotes"));
        }
        let answers = answers.iter().map(String::as_str).chain(std::iter::repeat(""));
        self.fields.iter().zip(answers).map(|(field, answer)| field.read(answer)).collect()
    }

    pub fn describe(&self) -> String {
        let fields = self
            .fields
            .iter()
            .map(|field| field.describe(!field.text.is_empty() && field.text != self.message));
        [self.message.clone()]
            .into_iter()
            .chain(fields)
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The answers in words, without any secret.
    pub fn record(&self, readings: &[Reading<'_>]) -> String {
        let each = self.fields.iter().zip(readings).map(|(field, reading)| match reading {
            _ if field.secret => "(a secret, which is not stored)".to_owned(),
            Reading::Nothing => "(nothing)".to_owned(),
            Reading::Choices(chosen) => {
                Vec::from_iter(chosen.iter().map(|at| field.choices[*at].as_str())).join(", ")
            }
            Reading::Text(text) => (*text).to_owned(),
        });
        Vec::from_iter(each).join("; ")
    }
}

impl Field {
    /// A choice is given by its words or its number, and several are joined by commas.
    pub fn read<'a>(&self, answer: &'a str) -> Result<Reading<'a>> {
        limits::REASON.check_text(answer)?;
        let typed = answer.trim();
        let text =
            if self.text.is_empty() { "the question".to_owned() } else { quoted(&self.text) };
        let several =
            || typed.split(',').map(|part| self.choice(part.trim())).collect::<Option<Vec<_>>>();
        let chosen = self
            .choice(typed)
            .map(|one| vec![one])
            .or_else(|| several().filter(|_| self.takes_several));
        match chosen {
            _ if typed.is_empty() && self.optional => Ok(Reading::Nothing),
            _ if typed.is_empty() => Err(Error::invalid(format!("{text} needs an answer"))),
            Some(chosen) => Ok(Reading::Choices(chosen)),
            None if self.takes_text => Ok(Reading::Text(answer)),
            None if self.takes_number && typed.parse::<f64>().is_ok_and(f64::is_finite) => {
                Ok(Reading::Text(typed))
            }
            None if self.takes_number => Err(Error::invalid(format!("{text} takes a number"))),
            None => Err(Error::invalid(format!("the answer matches no choice of {text}")).help(
                format!(
                    "the choices are {}",
                    words::list(self.choices.iter().map(|own| quoted(own)), "and")
                ),
            )),
        }
    }

    /// Its words count first, since a choice may be a number itself.
    fn choice(&self, typed: &str) -> Option<usize> {
        let words = typed.to_lowercase();
        let is_named = |choice: &String| {
            let choice = choice.to_lowercase();
            choice == words || choice.split_once(": ").is_some_and(|(name, _)| name == words)
        };
        let by_number =
            || typed.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < self.choices.len());
        let exact = self.choices.iter().position(|choice| choice == typed);
        exact.or_else(|| self.choices.iter().position(is_named)).or_else(by_number)
    }

    fn describe(&self, with_text: bool) -> String {
        let mut text = if with_text { format!("{}\n", self.text) } else { String::new() };
        for (number, choice) in (1..).zip(&self.choices) {
            // Writing to a string cannot fail.
            let _ = writeln!(text, "  {number}. {choice}");
        }
        let hints = [
            (self.takes_several, "any of these, with commas"),
            (self.takes_text && !self.choices.is_empty(), "or your own words"),
            (self.optional, "may be empty"),
            (self.secret, "a secret"),
        ];
        let hints =
            Vec::from_iter(hints.into_iter().filter_map(|(applies, hint)| applies.then_some(hint)));
        if hints.is_empty() {
            text.trim_end().to_owned()
        } else {
            format!("{text}  ({})", hints.join("; "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_given_by_its_words_before_its_number() {
        let choices = ["3", "Red, or pink: warm", "Blue"].map(String::from).into();
        let field = Field { choices, takes_several: true, ..Field::default() };
        for (typed, chosen) in
            [("3", vec![0]), ("2", vec![1]), ("red, or PINK", vec![1]), (" blue, 2", vec![2, 1])]
        {
            assert_eq!(field.read(typed), Ok(Reading::Choices(chosen)));
        }
        assert!(["", "0", "4", "blue, green"].iter().all(|typed| field.read(typed).is_err()));
    }
}
