//! Byte ranges, for any number of threads and tasks.
//!
//! A caller copies what the page cache has by itself. The rest goes to the reader's thread as a
//! [`Span`](span::Span), which owns its memory and comes back when the kernel is done with it. So
//! nothing that a caller drops can be in the kernel's hands.

mod batch;
mod cursor;
pub(crate) mod driver;
mod file;
mod mail;
mod reader;
mod reading;
mod span;
#[cfg(feature = "object_store")]
mod store;

pub use batch::Batch;
pub use cursor::Cursor;
pub use file::SharedFile;
pub use reader::{Reader, ReaderBuilder};
pub use reading::Reading;
#[cfg(feature = "object_store")]
pub use store::LocalStore;
