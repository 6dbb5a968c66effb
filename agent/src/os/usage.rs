//! Bad usage that the argument parser cannot see, such as two options that disagree.

use anyhow::{Context, Result};

/// An error that ends the program with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A usage error with this message.
pub fn error(message: impl ToString) -> anyhow::Error {
    Error(message.to_string()).into()
}

/// A parser of the whole numbers from `least` to `most`.
pub fn whole(least: u64, most: u64) -> impl Fn(&str) -> Result<u64> + Clone + Send + Sync {
    move |value| {
        let number = value
            .trim()
            .parse()
            .ok()
            .filter(|number| (least..=most).contains(number));
        number.with_context(|| format!("give a whole number from {least} to {most}"))
    }
}
