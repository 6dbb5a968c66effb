//! A reader's ranges, batches and cancellations: step by step, and then from several threads.

use std::{
    cell::RefCell,
    io::{Read, Seek, SeekFrom},
    ops::Range,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    thread,
};

use fastrand::Rng;
use futures_core::Stream;

use super::{
    faulty::{Faults, Faulty},
    run_seeds,
    world::{BLOCK, DAMAGED, Disk, random_policy},
};
use crate::{
    Batch, Control, Counters, Direction, Error, MethodKind, Reader, Reading, SharedFile,
    io::settings::Settings, read::ranges::driver::Driver,
};

/// Reads of these bytes fail, unless they are copied from the page cache.
const BAD: Range<u64> = 70 * BLOCK as u64..70 * BLOCK as u64 + 512;
const FREED: u8 = 0x55;

type Freed = Arc<Mutex<Vec<Vec<u8>>>>;

/// A caller's buffer. Once dropped it is kept and filled, so that a later write to it shows.
struct Watched(Vec<u8>, Freed);

impl AsMut<[u8]> for Watched {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.fill(FREED);
        self.1.lock().unwrap().push(std::mem::take(&mut self.0));
    }
}

/// Whether a task is due to be polled.
struct Due(AtomicBool);

impl Wake for Due {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

type Wanted = (usize, Range<u64>);

enum Task {
    Read(Reading, Wanted),
    Into(Reading<Watched>, Wanted),
    /// With the ranges that are still due, and whether they are due in order.
    Batch(Box<Batch<'static>>, Vec<Option<Wanted>>, bool),
}

/// What one thread needs to make tasks and to check their answers.
#[derive(Clone)]
struct Caller {
    disk: Disk,
    reader: Reader,
    files: Vec<SharedFile>,
    freed: Freed,
}

impl Caller {
    fn new(disk: &Disk, reader: Reader, random: &mut Rng) -> Self {
        let open = |file| {
            let (path, options) = disk.options(file, random.u8(..4) == 0);
            reader.open_with(path, options).unwrap()
        };
        Self {
            files: (0..3).map(open).collect(),
            disk: disk.clone(),
            reader,
            freed: Arc::default(),
        }
    }

    /// A range of any size. It may be near `after`, aligned, empty or past the end.
    fn wanted(&self, after: Option<&Wanted>, random: &mut Rng) -> Wanted {
        let file = after.map_or(random.usize(..3).saturating_sub(1), |after| after.0);
        let file = if random.u8(..8) == 0 { 2 } else { file };
        let size = self.disk.contents(file).len() as u64;
        let most = [1, 100, 5000, 5000, 40_000, 300_000][random.usize(..6)];
        let length = random.u64(..=most);
        let start = match (random.u8(..8), after) {
            (0, _) => size.saturating_sub(length),
            (1, _) => random.u64(..size / BLOCK as u64) * BLOCK as u64,
            (2..6, Some((_, after))) => {
                (after.end + random.u64(..4000)).saturating_sub(2000) % size
            }
            _ => random.u64(..size),
        };
        (file, start..start + length)
    }

    fn task(&self, random: &mut Rng) -> Task {
        let wanted = self.wanted(None, random);
        let (file, range) = (&self.files[wanted.0], wanted.1.clone());
        match random.u8(..3) {
            0 => Task::Read(file.read(range), wanted),
            1 => {
                let buffer = Watched(vec![0; range.clone().count()], Arc::clone(&self.freed));
                Task::Into(file.read_into(range.start, buffer), wanted)
            }
            _ => {
                let mut list = vec![wanted];
                for _ in 0..random.usize(..30) {
                    list.push(self.wanted(list.last(), random));
                }
                let named = |(file, range): &Wanted| (self.files[*file].clone(), range.clone());
                let batch = (self.reader).read_ranges(Vec::from_iter(list.iter().map(named)));
                let ordered = random.bool();
                let batch = if ordered { batch } else { batch.unordered() };
                Task::Batch(batch.into(), list.into_iter().map(Some).collect(), ordered)
            }
        }
    }

    fn check(&self, (file, range): &Wanted, answer: Result<&[u8], &Error>) {
        let contents = self.disk.contents(*file);
        let block = BLOCK as u64;
        let touches = |number| range.start / block <= number && number < range.end.div_ceil(block);
        let damaged = *file > 0 && touches(DAMAGED) && !range.is_empty();
        let justified = match answer {
            Ok(bytes) => {
                let expected = contents.get(range.start as usize..range.end as usize);
                expected == Some(bytes) && !damaged
            }
            Err(Error::RangePastEnd { range: named, .. }) => {
                named == range && range.end > contents.len() as u64
            }
            Err(Error::ReadRange {
                range: named,
                error,
                ..
            }) => {
                let injected = error.raw_os_error() == Some(libc::EIO);
                named == range && injected && touches(BAD.start / block)
            }
            Err(Error::Verify { block, error, .. }) => {
                damaged && *block == DAMAGED && error.to_string() == "damaged"
            }
            Err(_) => false,
        };
        let answer = answer.map(<[u8]>::len);
        assert!(justified, "file {file}, {range:?}: {answer:?}");
    }

    /// Checks the task's next answer, if it has one. Ready with whether there are more to come.
    fn poll(&self, task: &mut Task, waker: &Waker) -> Poll<bool> {
        let context = &mut Context::from_waker(waker);
        match task {
            Task::Read(reading, wanted) => Pin::new(reading).poll(context).map(|answer| {
                self.check(wanted, answer.as_deref());
                false
            }),
            Task::Into(reading, wanted) => Pin::new(reading).poll(context).map(|answer| {
                self.check(wanted, answer.as_ref().map(|buffer| &buffer.0[..]));
                false
            }),
            Task::Batch(batch, due, ordered) => Pin::new(batch).poll_next(context).map(|item| {
                let first = due.iter().position(Option::is_some);
                let Some((index, answer)) = item else {
                    assert_eq!(first, None, "a batch has ended early");
                    return false;
                };
                assert!(!*ordered || first == Some(index), "{index} is out of order");
                self.check(&due[index].take().expect("only once"), answer.as_deref());
                true
            }),
        }
    }
}

fn assert_untouched(freed: &Freed) {
    let freed = freed.lock().unwrap();
    assert!(freed.iter().flatten().all(|&byte| byte == FREED));
}

fn pool_bytes(random: &mut Rng) -> usize {
    BLOCK * [1, 3, 20, 500][random.usize(..4)]
}

/// The page cache has every byte, so this decides how much of a range it seems to have.
fn most_copied(random: &mut Rng) -> usize {
    [0, 0, 3000, 50_000][random.usize(..4)]
}

fn faults() -> Rc<RefCell<Faults>> {
    let faults = Faults {
        bad: BAD,
        ..Faults::default()
    };
    Rc::new(RefCell::new(faults))
}

/// The seed alone decides when the driver and each task take a step. A task is polled only when it
/// has been woken, so a lost wake-up leaves it unfinished.
fn step_by_step(disk: &Disk, method: MethodKind, seed: u64) -> Counters {
    let (mut random, faults) = (Rng::with_seed(seed), faults());
    let control = Control::new(random_policy(&mut random));
    let settings = Settings {
        control: Some(control.clone()),
        method,
        block_size: BLOCK,
        pool_bytes: pool_bytes(&mut random),
    };
    let opened = Faulty::open(method, random.fork(), Rc::clone(&faults));
    let (mut driver, mut connection) = Driver::new(&settings, opened).unwrap();
    connection.most_copied = most_copied(&mut random);
    let reader = Reader::connected(connection, control.clone());
    let caller = Caller::new(disk, reader, &mut random);
    let mut tasks = Vec::new();
    for step in 0.. {
        match random.u8(..40) {
            _ if step >= 300 && tasks.is_empty() => break,
            0 => control.set_policy(Direction::Read, random_policy(&mut random)),
            1..3 if step < 300 && !tasks.is_empty() => {
                tasks.swap_remove(random.usize(..tasks.len()));
            }
            3..10 if step < 300 && tasks.len() < 6 => {
                tasks.push((caller.task(&mut random), Arc::new(Due(true.into()))));
            }
            10..25 => tasks.retain_mut(|(task, due)| {
                if !due.0.swap(false, SeqCst) {
                    return true;
                }
                let polled = caller.poll(task, &Waker::from(Arc::clone(due)));
                due.0.fetch_or(polled.is_ready(), SeqCst);
                polled != Poll::Ready(false)
            }),
            _ => drop(driver.turn(random.bool()).unwrap()),
        }
        assert!(driver.load().1 <= settings.pool_bytes);
        assert!(step < 1_000_000, "a task never ends");
    }
    while driver.turn(true).unwrap() || driver.load().0 > 0 {}
    assert_eq!((driver.load(), faults.borrow().in_flight), ((0, 0), 0));
    assert_untouched(&caller.freed);
    control.counters(Direction::Read)
}

/// The reader's own thread, under callers that block, poll, seek and give up.
fn in_threads(disk: &Disk, method: MethodKind, seed: u64) -> Counters {
    let mut random = Rng::with_seed(seed);
    let control = Control::new(random_policy(&mut random));
    let builder = Reader::builder().control(&control).method(method);
    let builder = builder
        .block_size(BLOCK)
        .pool_bytes(pool_bytes(&mut random));
    let (own, most_copied) = (random.fork(), most_copied(&mut random));
    let reader = builder.build_with(
        move |kind| Ok(Faulty::open(kind, own, faults())),
        |connection| connection.most_copied = most_copied,
    );
    let caller = Caller::new(disk, reader.unwrap(), &mut random);
    let call = |mut random: Rng| {
        let mut cursor = caller.files[0].cursor();
        for _ in 0..15 {
            let given_up = caller.task(&mut random);
            let (file, range) = caller.wanted(None, &mut random);
            let answer = caller.files[file].read(range.clone()).wait();
            caller.check(&(file, range), answer.as_deref());
            drop(given_up);
            let mut task = caller.task(&mut random);
            while caller.poll(&mut task, Waker::noop()) != Poll::Ready(false) {
                thread::yield_now();
            }
            let start = random.u64(..BAD.start);
            let mut bytes = vec![0; random.u64(..=BAD.start - start) as usize];
            cursor.seek(SeekFrom::Start(start)).unwrap();
            cursor.read_exact(&mut bytes).unwrap();
            caller.check(&(0, start..cursor.stream_position().unwrap()), Ok(&bytes));
        }
    };
    thread::scope(|scope| {
        for random in [(); 3].map(|()| random.fork()) {
            scope.spawn(|| call(random));
        }
    });
    let freed = Arc::clone(&caller.freed);
    drop(caller);
    while control.counters(Direction::Read).engines > 0 {
        thread::yield_now();
    }
    assert_untouched(&freed);
    control.counters(Direction::Read)
}

fn simulate(seeds: u64, run: fn(&Disk, MethodKind, u64) -> Counters) {
    let methods = MethodKind::ALL.into_iter();
    for method in methods.filter(|&method| method != MethodKind::Auto) {
        let run = move |disk: &Disk, seed| run(disk, method, seed);
        if let Some(total) = run_seeds(seeds, method.name(), run) {
            let paths = [
                total.hits,
                total.direct_ios,
                total.handed_over,
                total.reissued,
                total.errors,
            ];
            assert!(paths.iter().all(|&count| count > 5), "{method}: {total:?}");
        }
    }
}

#[test]
fn ranges_keep_every_property_step_by_step() {
    simulate(60, step_by_step);
}

#[test]
fn ranges_keep_every_property_across_threads() {
    simulate(8, in_threads);
}
