//! The finding types.
