//! The `ringtune` command.

fn main() {}
