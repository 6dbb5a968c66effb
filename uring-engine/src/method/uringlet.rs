//! The `uringlet` method.
