//! The loads that write.

pub mod copy;
mod cost;
mod descriptors;
pub mod load;
mod read_back;
