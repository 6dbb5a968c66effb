//! Profiles.

/// What the tuner has learned.
#[derive(Clone, Debug, Default)]
pub struct Profile {}
