//! The frame types.
