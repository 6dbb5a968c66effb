//! Many ranges: merges the near ones, reads ahead within a bound, and delivers them.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt, future, iter,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_core::Stream;

use super::{
    driver::Connection,
    file::OpenFile,
    mail::{Receiver, block_on},
    span::{self, Span},
};
use crate::Error;

/// The most ranges that are taken from the list and not delivered.
const MOST_AHEAD: usize = 4096;
/// A range may join any of this many reads before it.
const MERGE_REACH: usize = 64;
/// Copying from the page cache stops this far ahead, so that the bytes are still in the processor's.
const COPIED_AHEAD: usize = 64 << 10;
/// After copying this much without a wait, a batch lets other tasks run.
const COPIED_IN_A_ROW: usize = 4 << 20;

type Wanted = (Arc<OpenFile>, Range<u64>);
type Delivery = (usize, Result<Bytes, Error>);

/// Ranges that are read as one span.
struct Group {
    file: Arc<OpenFile>,
    extent: Range<u64>,
    /// Each with its index, in ascending order of that.
    ranges: Vec<(usize, Range<u64>)>,
    cost: Cost,
}

/// What a group takes of the batch's bounds, until the last of its ranges is delivered.
#[derive(Clone, Copy, Default)]
struct Cost {
    ios: usize,
    bytes: usize,
}

/// The reads of a list of ranges. Each range gives one item: its index in the list, and its bytes or
/// its error.
///
/// Iterate over it to block, or call [`next`](Self::next) from a task; it is also a [`Stream`].
/// Items come in the order of the list, unless it is [`unordered`](Self::unordered). Dropping it
/// cancels the rest, and never blocks.
///
/// Ranges within a block of each other are one read, up to `combine` blocks, and share its buffer.
/// What is read ahead and not yet delivered stays within the reader's `pool_bytes`, and near twice
/// `depth` I/Os. One range is always allowed.
#[must_use = "dropping a batch cancels it"]
pub struct Batch<'a> {
    connection: Arc<Connection>,
    /// `None` once it has ended.
    list: Option<Box<dyn Iterator<Item = Wanted> + Send + 'a>>,
    /// The next of the list, which did not fit.
    held_back: Option<Wanted>,
    /// Groups pass from here through `sent`, where the key is their first index, to `ready`.
    planned: VecDeque<Group>,
    sent: BTreeMap<usize, Group>,
    ready: BTreeMap<usize, (Result<Bytes, Error>, Cost)>,
    receiver: Receiver,
    /// How many ranges have left the list, and how many of them are delivered.
    taken: usize,
    delivered: usize,
    ahead: Cost,
    /// The policy's, when it was last looked at.
    depth: usize,
    /// The bytes copied since the last wait, and whether the latest group was not in the page cache.
    copied: usize,
    missed: bool,
    ordered: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        connection: Arc<Connection>,
        list: Box<dyn Iterator<Item = Wanted> + Send + 'a>,
    ) -> Self {
        let mut batch = Self {
            connection,
            list: Some(list),
            held_back: None,
            planned: VecDeque::new(),
            sent: BTreeMap::new(),
            ready: BTreeMap::new(),
            receiver: Receiver::default(),
            taken: 0,
            delivered: 0,
            ahead: Cost::default(),
            depth: 0,
            copied: 0,
            missed: false,
            ordered: true,
        };
        batch.read_ahead();
        batch
    }

    /// Delivers each range as soon as it is read.
    pub fn unordered(mut self) -> Self {
        self.ordered = false;
        self
    }

    /// The next item. Dropping this future loses none.
    pub async fn next(&mut self) -> Option<(usize, Result<Bytes, Error>)> {
        future::poll_fn(|context| self.poll(context)).await
    }

    fn read_ahead(&mut self) {
        // Planning waits until there is room for several reads, which are then sent together.
        let has_room = 2 * self.ahead.ios <= 3 * self.depth;
        if has_room && self.planned.is_empty() && self.list.is_some() {
            self.plan();
        }
        // A copy can wait until it is needed, but a device must be kept busy.
        if self.missed || !self.sent.is_empty() || !self.is_next_ready() {
            self.start();
        }
    }

    /// Takes as many ranges from the list as the bounds allow.
    fn plan(&mut self) {
        let io_bytes;
        (self.depth, io_bytes) = self.connection.limits();
        while self.taken - self.delivered < MOST_AHEAD {
            let Some((file, range)) = self.held_back.take().or_else(|| self.list.as_mut()?.next())
            else {
                self.list = None;
                return;
            };
            let checked = match Arc::ptr_eq(&file.connection, &self.connection) {
                true => file.check(&range),
                false => Err(Error::Invalid(
                    "a batch can read only the files of its own reader".into(),
                )),
            };
            if checked.is_err() || range.is_empty() {
                let answer = checked.map(|()| Bytes::new());
                self.ready.insert(self.taken, (answer, Cost::default()));
            } else if !self.merge(&file, &range, io_bytes) {
                let group = Group::new(file, (self.taken, range), io_bytes);
                let fits = self.ahead.ios < 2 * self.depth
                    && self.ahead.bytes + group.cost.bytes <= self.connection.pool_bytes;
                if !fits && self.ahead.ios > 0 {
                    self.held_back = Some((group.file, group.ranges[0].1.clone()));
                    return;
                }
                self.ahead.add(group.cost);
                self.planned.push_back(group);
            }
            self.taken += 1;
        }
    }

    /// Adds a range to a planned group that is near it, if there is one.
    fn merge(&mut self, file: &Arc<OpenFile>, range: &Range<u64>, io_bytes: usize) -> bool {
        let (extent, gap) = (file.extent(range), self.connection.block_size as u64);
        let spare = (self.connection.pool_bytes).saturating_sub(self.ahead.bytes);
        for group in self.planned.iter_mut().rev().take(MERGE_REACH) {
            let both = extent.start.min(group.extent.start)..extent.end.max(group.extent.end);
            let bytes = (both.end - both.start) as usize;
            if extent.start <= group.extent.end + gap
                && group.extent.start <= extent.end + gap
                && bytes <= io_bytes.min(group.cost.bytes + spare)
                && Arc::ptr_eq(file, &group.file)
            {
                self.ahead.bytes += bytes - group.cost.bytes;
                (group.extent, group.cost.bytes) = (both, bytes);
                group.ranges.push((self.taken, range.clone()));
                return true;
            }
        }
        false
    }

    /// Copies planned groups while the page cache has them. From the first that it lacks, all go to
    /// the reader's thread.
    fn start(&mut self) {
        let (mut spans, mut copied) = (Vec::new(), 0);
        while (copied < COPIED_AHEAD || !spans.is_empty())
            && let Some(group) = self.planned.pop_front()
        {
            let mut span = match Span::new(&group.file, group.extent.clone()) {
                Ok(span) => span,
                Err(error) => {
                    let error = group.file.cannot_read(&group.ranges[0].1, error);
                    self.finish(group, Err(error));
                    continue;
                }
            };
            let lengths = group
                .ranges
                .iter()
                .map(|(_, range)| range.end - range.start);
            span.serves = (group.ranges.len() as u64, lengths.sum());
            span.id = group.ranges[0].0;
            self.missed = !spans.is_empty() || !span.copy_cached();
            if !self.missed {
                copied += span.length;
                let bytes = span.into_bytes(&group.ranges[0].1);
                self.finish(group, bytes);
            } else {
                self.sent.insert(span.id, group);
                spans.push(span);
            }
        }
        self.copied += copied;
        if !spans.is_empty() {
            self.connection.requests.send(spans, &self.receiver);
        }
    }

    /// Makes a group's ranges ready. If several failed together, each is tried alone.
    fn finish(&mut self, mut group: Group, bytes: Result<Bytes, Error>) {
        match bytes {
            Ok(bytes) => {
                for (index, range) in group.ranges.iter().rev() {
                    let part = span::cut(&bytes, group.extent.start, range);
                    let cost = std::mem::take(&mut group.cost);
                    self.ready.insert(*index, (Ok(part), cost));
                }
            }
            Err(error) if group.ranges.len() == 1 => {
                (self.ready).insert(group.ranges[0].0, (Err(error), group.cost));
            }
            Err(_) => {
                self.ahead.remove(group.cost);
                for range in group.ranges.into_iter().rev() {
                    let alone = Group::new(Arc::clone(&group.file), range, usize::MAX);
                    self.ahead.add(alone.cost);
                    self.planned.push_front(alone);
                }
            }
        }
    }

    fn is_next_ready(&self) -> bool {
        let first = self.ready.first_key_value();
        first.is_some_and(|(&index, _)| !self.ordered || index == self.delivered)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        if self.connection.check().is_err() {
            self.give_up();
        }
        loop {
            if self.copied >= COPIED_IN_A_ROW {
                self.copied = 0;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if self.is_next_ready()
                && let Some((index, (answer, cost))) = self.ready.pop_first()
            {
                self.delivered += 1;
                self.ahead.remove(cost);
                self.read_ahead();
                return Poll::Ready(Some((index, answer)));
            }
            self.read_ahead();
            if self.is_next_ready() || !self.planned.is_empty() {
                continue;
            }
            if self.sent.is_empty() {
                return Poll::Ready(None);
            }
            self.copied = 0;
            let awaited = self.ordered.then_some(self.delivered);
            let spans = self.receiver.take(context.waker(), awaited);
            if spans.is_empty() {
                return Poll::Pending;
            }
            for span in spans {
                let group = self.sent.remove(&span.id).expect("a group that was sent");
                let bytes = span.into_bytes(&group.ranges[0].1);
                self.finish(group, bytes);
            }
        }
    }

    /// In a child of `fork`, what is under way never ends.
    #[cold]
    fn give_up(&mut self) {
        let sent = std::mem::take(&mut self.sent).into_values();
        for group in sent.chain(self.planned.drain(..)) {
            self.ahead.remove(group.cost);
            let refuse = |(index, _)| (index, (Err(Error::Forked), Cost::default()));
            self.ready.extend(group.ranges.into_iter().map(refuse));
        }
    }
}

impl Group {
    fn new(file: Arc<OpenFile>, range: (usize, Range<u64>), io_bytes: usize) -> Self {
        let extent = file.extent(&range.1);
        let bytes = (extent.end - extent.start) as usize;
        let ios = bytes.div_ceil(io_bytes);
        Self {
            file,
            extent,
            ranges: vec![range],
            cost: Cost { ios, bytes },
        }
    }
}

impl Cost {
    fn add(&mut self, other: Self) {
        (self.ios, self.bytes) = (self.ios + other.ios, self.bytes + other.bytes);
    }

    fn remove(&mut self, other: Self) {
        (self.ios, self.bytes) = (self.ios - other.ios, self.bytes - other.bytes);
    }
}

impl Stream for Batch<'_> {
    type Item = (usize, Result<Bytes, Error>);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.poll(context)
    }
}

impl<'a> IntoIterator for Batch<'a> {
    type Item = (usize, Result<Bytes, Error>);
    type IntoIter = Box<dyn Iterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(mut self) -> Self::IntoIter {
        Box::new(iter::from_fn(move || {
            block_on(|context| self.poll(context))
        }))
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut batch = formatter.debug_struct("Batch");
        batch.field("delivered", &self.delivered);
        batch.field("ahead", &(self.taken - self.delivered));
        batch.finish_non_exhaustive()
    }
}
