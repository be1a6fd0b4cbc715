//! What the page is to do after an action.

#[derive(Default)]
pub(super) struct Done {
    /// A brief notification.
    pub(super) toast: Option<String>,
    pub(super) go: Option<String>,
}

impl Done {
    pub(super) fn say(text: impl Into<String>) -> Self {
        Self { toast: Some(text.into()), go: None }
    }

    pub(super) fn at(self, address: impl Into<String>) -> Self {
        Self { go: Some(address.into()), ..self }
    }
}
