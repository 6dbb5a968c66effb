//! The tuner on virtual time, in worlds whose best policy is known. Every figure here is simulated.

mod bounds;
mod conduct;
mod gain;
mod knee;
mod regimes;
mod tables;
mod world;
