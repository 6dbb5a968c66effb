//! A learned policy as another program's settings.

pub mod fio;
pub mod limits;
mod omissions;
pub mod origin;
pub mod postgresql;
