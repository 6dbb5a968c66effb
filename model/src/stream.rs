//! The stream types.
