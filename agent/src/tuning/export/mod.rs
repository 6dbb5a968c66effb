//! A learned policy as another program's settings.

pub mod fio;
mod omissions;
pub mod postgresql;
