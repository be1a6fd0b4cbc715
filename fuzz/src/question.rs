//! Answers to an agent's question.

use envlink_lifecycle::{Field, Form, Reading};
use envlink_policy::text::is_hidden;

use crate::accepted;

/// A refusal lists every choice, so it is short only for a few.
const MAX_CHOICES: usize = 4;

/// The first line is the answer, and the others are the choices.
pub(crate) fn answer(text: &str) -> bool {
    let mut lines = text.split('\n').map(String::from);
    let answers = Vec::from_iter(lines.next());
    let choices = lines.take(MAX_CHOICES).collect();
    let fields = vec![Field { choices, takes_several: true, ..Field::default() }];
    let form = Form { message: text.to_owned(), fields, needs_person: false };
    let Some(form) = form.bounded() else { return false };
    assert!(!form.describe().contains(|c| is_hidden(c) && c != '\n'));

    // Whatever is shown can be chosen by typing it.
    let field = &form.fields[0];
    for choice in field.choices.iter().filter(|choice| !choice.is_empty()) {
        let first = Vec::from_iter(field.choices.iter().position(|own| own == choice));
        assert_eq!(field.read(choice), Ok(Reading::Choices(first)));
    }
    let Some(readings) = accepted(form.read(&answers)) else { return false };
    let is_offered = |at: &usize| *at < field.choices.len();
    assert!(matches!(&readings[..], [Reading::Choices(chosen)] if chosen.iter().all(is_offered)));
    assert!(!form.record(&readings).contains(is_hidden));
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_answer_names_only_choices_that_were_offered_or_is_refused_in_one_line() {
        let inputs = r"([1-3]|[0-4aA](, ?[0-4b]){0,2}|.{0,6})(\n([ab12]|[aİ]: b|a, b|.{0,6})){1,4}";
        crate::holds(inputs, |text| super::answer(&text));
    }
}
