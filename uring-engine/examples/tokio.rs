//! Prints the CRC-32 of a file from a tokio task, which sleeps on the engine's descriptor.

use std::{env, error::Error, task::Poll};

use tokio::io::{Interest, unix::AsyncFd};
use uring_engine::{Control, Engine, Policy, StreamOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: tokio FILE")?;
    // An inline read would copy in the runtime's thread, and keep its other tasks waiting.
    let control = Control::new(Policy::ASYNC);
    let engine = Engine::builder().control(&control).build()?;
    let descriptor = engine.descriptor()?.try_clone_to_owned()?;
    #[expect(
        unsafe_code,
        reason = "tokio trusts its caller to keep a descriptor open"
    )]
    // SAFETY: the `AsyncFd` owns the descriptor.
    let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;

    let file = engine.open(path)?;
    let mut stream = engine.stream(file.all_blocks(), StreamOptions::new().bulk(true));
    let mut crc = crc32fast::Hasher::new();
    loop {
        match stream.poll_next() {
            Poll::Ready(Some((block, ()))) => crc.update(&block?),
            Poll::Ready(None) => break,
            Poll::Pending => {
                descriptor.readable().await?.clear_ready();
                engine.acknowledge();
            }
        }
    }

    println!("{:08x}", crc.finalize());
    Ok(())
}
