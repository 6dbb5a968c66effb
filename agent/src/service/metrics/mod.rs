//! Prometheus metrics.

mod http;
mod page;
mod postgres;
mod tally;
mod text;
mod tuning;

#[cfg(test)]
pub use http::respond;
pub use http::{Port, Server};
pub use page::page;
pub use tally::Tally;
