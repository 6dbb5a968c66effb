//! The PostgreSQL extension, in real servers of each version that it supports.

mod agent;
mod foresight;
mod loading;
mod pacing;
mod queries;
mod results;
mod rig;
mod service;
mod unseen;
