//! The tuner on the real kernel, its profiles, and `bench`.

mod bench;
mod live;
mod profiles;
