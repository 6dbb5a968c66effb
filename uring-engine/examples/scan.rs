//! Prints the CRC-32 of a file, from a plain scan under the tuner.

use std::{env, error::Error};

use uring_engine::{Control, Engine, MethodKind, StreamOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: scan FILE")?;
    let builder = Engine::builder().method(MethodKind::Auto);
    let engine = builder.control(&Control::tuned()?).build()?;

    let file = engine.open(path)?;
    let mut crc = crc32fast::Hasher::new();
    for block in engine.stream(file.all_blocks(), StreamOptions::new().bulk(true)) {
        crc.update(&block?);
    }

    for note in engine.notes() {
        eprintln!("{note}");
    }
    println!("{:08x}", crc.finalize());
    Ok(())
}
