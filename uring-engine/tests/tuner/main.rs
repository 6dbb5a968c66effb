//! The tuner on virtual time, in worlds whose best policy is known. Every figure here is simulated.

mod bounds;
mod conduct;
mod knee;
mod regimes;
mod tables;
mod world;
