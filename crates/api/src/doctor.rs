//! What a machine finds when it examines itself.

use envlink_policy::{Error, words};

words! {
    /// How much a finding matters.
    Verdict, "a verdict" {
        Ok = "ok",
        /// Work can be done, and something deserves a look.
        Warning = "warning",
        /// Some work fails, or a secret is exposed, until it is fixed.
        Problem = "problem",
    }
}

messages! {
    Diagnose = v1::DiagnoseRequest { environment: Option<String> }
}

answers! {
    Diagnosis = v1::Diagnosis { version: String, findings: Vec<Finding> }

    Finding = v1::Finding {
        check: String,
        subject: Option<String>,
        verdict: Verdict,
        code: Option<String>,
        message: String,
        help: Option<String>,
    }
}

impl Finding {
    pub fn ok(check: &str, message: impl Into<String>) -> Self {
        let (check, message) = (check.to_owned(), message.into());
        Self { check, subject: None, verdict: Verdict::Ok, code: None, message, help: None }
    }

    pub fn warning(check: &str, code: &str, message: String, help: impl Into<String>) -> Self {
        let (code, help) = (Some(code.to_owned()), Some(help.into()));
        Self { verdict: Verdict::Warning, code, help, ..Self::ok(check, message) }
    }

    pub fn problem(check: &str, code: &str, message: String, help: impl Into<String>) -> Self {
        Self { verdict: Verdict::Problem, ..Self::warning(check, code, message, help) }
    }

    /// A problem in the words of the error that work would meet.
    pub fn failed(check: &str, code: &str, error: Error) -> Self {
        let help = error.help.unwrap_or_else(|| "fix that, and run `envlink doctor` again".into());
        Self::problem(check, code, error.message, help)
    }

    #[must_use]
    pub fn about(self, subject: impl ToString) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }
}
