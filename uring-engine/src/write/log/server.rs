//! Turns the requests of many committers into groups of one log. It starts no thread.

use std::{collections::VecDeque, ops::Range};

use super::{Log, commit::Reply};

pub(in crate::write) enum Request {
    Append(Vec<u8>),
    Rewind,
}

pub(in crate::write) struct Server {
    log: Log,
    /// The records that are not yet durable, in order.
    pending: VecDeque<(Range<u64>, Reply)>,
}

impl Server {
    pub(in crate::write) fn new(log: Log) -> Self {
        let pending = VecDeque::new();
        Self { log, pending }
    }

    pub(in crate::write) fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes `requests` in order, flushes their records together, and waits until some are durable.
    pub(in crate::write) fn turn(&mut self, requests: Vec<(Request, Reply)>) {
        for (request, reply) in requests {
            match request {
                Request::Append(record) => match self.log.gather(&record) {
                    Ok(place) => self.pending.push_back((place, reply)),
                    Err(error) => reply.send(Err(error)),
                },
                Request::Rewind => {
                    while !self.is_idle() {
                        self.wait();
                    }
                    reply.send(self.log.rewind().map(|()| 0..0));
                }
            }
            self.acknowledge();
        }
        self.wait();
    }

    fn wait(&mut self) {
        let waited = self.log.wait();
        self.acknowledge();
        if let Err(error) = waited {
            for (_, reply) in self.pending.drain(..) {
                reply.send(Err(self.log.repeat(&error)));
            }
        }
    }

    fn acknowledge(&mut self) {
        let durable = self.log.acknowledged();
        while let Some((place, reply)) = self.pending.pop_front_if(|it| it.0.end <= durable) {
            reply.send(Ok(place));
        }
    }
}
