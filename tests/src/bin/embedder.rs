//! A program that embeds the engine and hands its tuning to an agent.
//!
//! `embedder SOCKET FILE NAME` takes the process name NAME and streams FILE until its input ends.
//! It answers each line of input with its link's state, as JSON.

use std::io::stdin;
use std::thread;

use anyhow::{Result, bail};
use serde_json::json;
use uring_engine::{Control, Direction, Engine, Link, StreamOptions};

fn main() -> Result<()> {
    let Ok([_, socket, path, name]) = <[String; 4]>::try_from(std::env::args().collect::<Vec<_>>())
    else {
        bail!("usage: embedder SOCKET FILE NAME");
    };
    rustix::thread::set_name(&std::ffi::CString::new(name)?)?;
    let control = Control::default();
    let link = Link::start(&control, Direction::Read, socket)?;
    let reader = thread::spawn({
        let control = control.clone();
        move || stream(&control, &path)
    });
    for _ in stdin().lines() {
        if reader.is_finished() {
            return reader.join().expect("the reader does not panic");
        }
        let (policy, counters) = (
            control.policy(Direction::Read),
            control.counters(Direction::Read),
        );
        println!(
            "{}",
            json!({"policy": policy, "trouble": link.trouble(), "kernel": link.kernel(), "ios": counters.ios})
        );
    }
    Ok(())
}

fn stream(control: &Control, path: &str) -> Result<()> {
    let engine = Engine::builder()
        .control(control)
        .pool_bytes(2 << 20)
        .build()?;
    let file = engine.open(path)?;
    loop {
        for block in engine.stream(file.all_blocks(), StreamOptions::new().bulk(true)) {
            block?;
        }
    }
}
