//! The form in which an agent's question is answered.

use envlink_lifecycle::{Field, Question};
use maud::{Markup, html};

use crate::parts;

/// A question's texts are printable already.
pub(super) fn card(
    Question { thread_id, position, label, form, opened_at, .. }: &Question,
) -> Markup {
    html! {
        form.card.question id={ "question-" (thread_id) "-" (position) } data-action="answer-question" {
            header { h2 { "A question from an agent on " (label) } (parts::time(*opened_at)) }
            p { (form.message) }
            (parts::hidden("target", thread_id)) (parts::hidden("position", position))
            (parts::hidden("fields", form.fields.len()))
            @for (index, field) in form.fields.iter().enumerate() {
                fieldset {
                    legend { (field.text) }
                    @for choice in &field.choices {
                        label.choice {
                            input type=(if field.takes_several { "checkbox" } else { "radio" })
                                name={ "choice-" (index) } value=(name_of(field, choice));
                            span { (choice) }
                        }
                    }
                    @if field.takes_text || field.takes_number {
                        input type=(if field.secret { "password" } else { "text" }) name={ "text-" (index) }
                            aria-label=(field.text) autocomplete="off"
                            placeholder=[(!field.choices.is_empty()).then_some("Or your own words")];
                    }
                }
            }
            div.buttons {
                button.button.primary { "Answer" }
                button.button name="decline" value="yes" { "Decline" }
            }
            (parts::outcome())
        }
    }
}

/// Its words, unless they have a comma, which would part them into several choices.
fn name_of(field: &Field, choice: &str) -> String {
    let number = field
        .choices
        .iter()
        .position(|own| own == choice)
        .filter(|_| field.takes_several && choice.contains(','));
    number.map_or_else(|| choice.to_owned(), |at| (at + 1).to_string())
}
