//! A conclusion drawn from the kernel's figures.

use serde::{Deserialize, Serialize};

/// Something that costs the target time, with the figures that show it and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// A stable name, such as `late-reaping`.
    pub id: String,
    /// How much it matters.
    pub severity: Severity,
    /// What was measured.
    pub evidence: String,
    /// What to change.
    pub advice: String,
}

/// How much a [`Finding`] matters, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Worth knowing; a change may or may not pay.
    #[default]
    Info,
    /// Time is being lost.
    Warning,
}

impl Finding {
    /// A finding. Names in `evidence` must already be safe to print.
    pub fn new(
        id: &str,
        severity: Severity,
        evidence: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            id: id.to_owned(),
            severity,
            evidence: evidence.into(),
            advice: advice.into(),
        }
    }
}

impl Severity {
    /// The word for it, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
        }
    }
}
