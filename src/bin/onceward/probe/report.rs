//! What the trials found, and the dialect that follows from it.

use std::fmt;

use onceward::Meaning;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Safe,
    Unclear,
    Unsafe,
}

/// What one trial showed.
pub struct Finding {
    grade: Grade,
    text: String,
    warning: Option<&'static str>,
    /// Calls on a dialect, as source code.
    settings: Vec<String>,
    /// The source code of a `When`, and what such an answer means.
    rules: Vec<(String, Meaning)>,
}

impl Finding {
    pub fn new(grade: Grade, text: impl Into<String>) -> Self {
        Self { grade, text: text.into(), warning: None, settings: Vec::new(), rules: Vec::new() }
    }

    pub fn warning(self, warning: &'static str) -> Self {
        Self { warning: Some(warning), ..self }
    }

    pub fn setting(mut self, call: String) -> Self {
        self.settings.push(call);
        self
    }

    pub fn rule(mut self, when: String, meaning: Meaning) -> Self {
        self.rules.push((when, meaning));
        self
    }
}

pub struct Report {
    /// Those that the request itself needs.
    pub settings: Vec<String>,
    /// By the name of their trial. Where two give one answer a meaning, the first wins.
    pub findings: Vec<(&'static str, Finding)>,
}

impl Report {
    pub fn is_safe(&self) -> bool {
        self.grade() == Grade::Safe
    }

    fn grade(&self) -> Grade {
        self.findings().map(|finding| finding.grade).max().unwrap_or(Grade::Unclear)
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|(_, finding)| finding)
    }

    fn write_dialect(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rules: Vec<&(String, Meaning)> = Vec::new();
        for rule in self.findings().flat_map(|finding| &finding.rules) {
            if rules.iter().all(|earlier| earlier.0 != rule.0) {
                rules.push(rule);
            }
        }
        // A rule must come before any that would take all its answers.
        rules.sort_by_key(|(when, _)| std::cmp::Reverse(when.matches(").and_").count()));

        writeln!(f, r#"    Dialect::new("api")"#)?;
        for call in self.settings.iter().chain(self.findings().flat_map(|finding| &finding.settings)) {
            writeln!(f, "        .{call}")?;
        }
        rules
            .iter()
            .try_for_each(|(when, meaning)| writeln!(f, "        .rule({when}, Meaning::{meaning:?})"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (trial, finding) in &self.findings {
            writeln!(f, "{trial:14}{}", finding.text)?;
        }
        match self.grade() {
            Grade::Unsafe => writeln!(
                f,
                "\nRetrying here is unsafe: one key ran the write more than once. Do not list this endpoint as keyed.\n\
                 Under `Dialect::new`, a write to it is then sent at most once."
            ),
            Grade::Unclear => writeln!(f, "\nThe probe cannot tell whether retrying here is safe."),
            Grade::Safe => {
                writeln!(
                    f,
                    "\nNo repeat of a success ran again. This dialect fits, with the URL's origin as the base URL:\n"
                )?;
                self.write_dialect(f)?;
                writeln!(
                    f,
                    "\nAdd `.retention(…)` unless the server keeps keys for 24 hours or more. No probe can see that."
                )?;
                self.findings()
                    .filter_map(|finding| finding.warning)
                    .try_for_each(|warning| writeln!(f, "Warning: {warning}"))
            }
        }
    }
}
