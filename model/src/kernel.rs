//! The kernel types.
