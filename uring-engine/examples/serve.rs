//! Serves ranges of a file on a loopback port, which it prints.
//!
//! A client sends lines of `OFFSET LENGTH`, and gets the bytes of each in turn. The batch reads
//! ahead while the socket sends. If the client is slow, the sends block, and so the reads wait too.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
};

use uring_engine::{Reader, SharedFile};

/// A range is sent in parts, so that its size does not decide the memory that it takes.
const PART_BYTES: u64 = 256 << 10;

fn main() -> io::Result<()> {
    let path = env::args_os().nth(1);
    let file = Reader::new()?.open(path.ok_or(io::Error::other("usage: serve FILE"))?)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?);
    for client in listener.incoming() {
        let (file, client) = (file.clone(), client?);
        thread::spawn(move || serve(&file, &client).inspect_err(|error| eprintln!("{error}")));
    }
    Ok(())
}

fn serve(file: &SharedFile, mut client: &TcpStream) -> io::Result<()> {
    for line in BufReader::new(client).lines() {
        let (start, end) = parse(&line?).ok_or(io::Error::other("send OFFSET LENGTH"))?;
        let starts = (start..end).step_by(PART_BYTES as usize);
        let parts = starts.map(|start| start..end.min(start.saturating_add(PART_BYTES)));
        for (_, bytes) in file.read_ranges(parts) {
            client.write_all(&bytes?)?;
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<(u64, u64)> {
    let (offset, length) = line.trim().split_once(' ')?;
    let offset: u64 = offset.parse().ok()?;
    Some((offset, offset.checked_add(length.parse().ok()?)?))
}
