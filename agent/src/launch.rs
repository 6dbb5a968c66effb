//! Starts a command.
