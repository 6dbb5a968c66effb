//! Bad usage that the argument parser cannot see, such as two options that disagree.

/// An error that ends the program with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A usage error with this message.
pub fn error(message: impl ToString) -> anyhow::Error {
    Error(message.to_string()).into()
}
