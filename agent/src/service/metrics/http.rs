//! Just enough HTTP to be scraped: one `GET /metrics` for each connection.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::os;

const LARGEST_HEAD_BYTES: u64 = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(5);
/// One more than this closes the oldest, so stalled clients cannot keep a scraper out.
const MOST_CONNECTIONS: usize = 16;

/// A port that is held, and not served yet.
pub struct Port(TcpListener);

/// Serves until it is dropped.
pub struct Server {
    listener: Arc<TcpListener>,
    address: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        TcpListener::bind(address).map(Self).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("cannot serve metrics at {address}: the port is in use; stop what holds it, or choose another"),
            _ => anyhow!("cannot serve metrics at {address}: {error}; choose an address of this host, and a port above 1023"),
        })
    }

    /// `page` is told whether the scraper is on this host.
    pub fn serve(self, page: impl Fn(bool) -> String + Clone + Send + 'static) -> Result<Server> {
        let listener = Arc::new(self.0);
        let (address, accepting) = (listener.local_addr()?, Arc::clone(&listener));
        let thread = os::thread::spawn("metrics", move || accept(&accepting, &page))?;
        Ok(Server {
            listener,
            address,
            thread: Some(thread),
        })
    }
}

impl Server {
    /// Where it listens, with the port that the kernel chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

fn accept(listener: &TcpListener, page: &(impl Fn(bool) -> String + Clone + Send + 'static)) {
    let mut open = VecDeque::<Weak<TcpStream>>::new();
    loop {
        let stream = match listener.accept() {
            Ok((stream, _)) => Arc::new(stream),
            // The listener was shut down.
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            Err(_) => {
                thread::sleep(Duration::from_millis(100));
                continue;
            }
        };
        open.retain(|stream| stream.strong_count() > 0);
        if open.len() == MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        open.push_back(Arc::downgrade(&stream));
        let page = page.clone();
        // With no thread to be had, the connection closes and the scraper sees that.
        let _ = os::thread::spawn("scrape", move || {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.set_write_timeout(Some(PATIENCE))?;
            let peer = stream.peer_addr()?.ip().to_canonical();
            let is_local = peer.is_loopback() || peer == stream.local_addr()?.ip().to_canonical();
            (&*stream).write_all(respond(&*stream, || page(is_local))?.as_bytes())
        });
    }
}

/// Reads a request's head, and gives the whole response.
pub fn respond(request: impl Read, page: impl FnOnce() -> String) -> io::Result<String> {
    let mut lines = BufReader::new(request.take(LARGEST_HEAD_BYTES));
    let mut head = Vec::new();
    let mut whole = false;
    while !whole && lines.read_until(b'\n', &mut head)? > 0 {
        whole = head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    }
    let mut words = head.split(u8::is_ascii_whitespace);
    let method = words.next().unwrap_or_default();
    let path = words
        .next()
        .and_then(|target| target.split(|&byte| byte == b'?').next());
    let (status, body) = match (method, path) {
        _ if !whole => (
            "400 Bad Request",
            "the request is cut off, or over the limit of 8 KiB\n".into(),
        ),
        (b"GET" | b"HEAD", Some(b"/metrics")) => ("200 OK", page()),
        (b"GET" | b"HEAD", _) => ("404 Not Found", "the metrics are at /metrics\n".into()),
        _ => ("405 Method Not Allowed", "use GET\n".into()),
    };
    Ok(format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == b"HEAD" { "" } else { &body }
    ))
}
