//! The calls that the manual names outside its whole examples, with their types.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::task::Poll;

use uring_engine::write::{Log, WriteFile, WriteStream};
use uring_engine::{
    Block, Control, Counters, Direction, Engine, Error, File, FileOptions, Link, MethodKind, Next,
    Policy, Stats, StreamOptions, Yielding, from_fn,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn linking() -> Outcome {
    let control = Control::default();
    let link = Link::start(&control, Direction::Read, Link::SOCKET)?;
    let _engine = Engine::builder().control(&control).build()?;
    let _: Option<u64> = link.kernel().map(|totals| totals.reads.submitted);
    let _: Option<String> = link.trouble();
    Ok(())
}

fn polling(file: &File) -> Outcome {
    let control = Control::new(Policy::ASYNC);
    let engine = Engine::builder().control(&control).build()?;
    let _: BorrowedFd = engine.descriptor()?;
    let mut stream = engine.stream(file.all_blocks(), StreamOptions::new().full(true));
    let _: Poll<Option<(Result<Block, Error>, ())>> = stream.poll_next();
    engine.acknowledge();
    stream.prefetch();
    stream.pause();
    stream.resume();
    stream.reset();
    Ok(())
}

fn sources(engine: &Engine, file: &File) {
    let answers = [Next::Block(file.block(0), 'a'), Next::Pause, Next::End];
    engine.stream(from_fn(move |_| answers[0]), StreamOptions::new());
    for yielding in [Yielding::Adaptive, Yielding::Fixed(2), Yielding::Never] {
        let batches = [[(Some(file.block(0)), 'a'), (None, 'b')]].into_iter();
        let mut scan = engine.index_scan(batches, yielding, StreamOptions::new());
        let _: Option<Result<(char, Option<&Block>), Error>> = scan.next_row();
    }
}

fn files_and_methods() -> Outcome {
    use MethodKind::{Auto, IoUring, Sync, Uringlet, Worker};
    for method in [IoUring, Sync, Worker, Uringlet, Auto] {
        let engine = Engine::builder().method(method).build()?;
        let _: Vec<String> = engine.notes();
        let options = FileOptions::new().verify(|_: u64, _: &[u8]| Ok(()));
        let file = engine.open_with("table", options)?;
        file.invalidate();
        file.invalidate_block(0);
        let _: u64 = file.refresh()?;
    }
    Ok(())
}

fn statistics(control: &Control, earlier: &Stats) -> [u64; 11] {
    control.set_policy(Direction::Write, control.policy(Direction::Read));
    let _: Stats = control.stats(Direction::Read).since(earlier);
    let all: Counters = control.counters(Direction::Read);
    [
        all.hits,
        all.joined,
        all.waits,
        all.wait_ns,
        all.stalls,
        all.skipped,
        all.ungets,
        all.forwarded,
        all.pauses,
        all.resets,
        all.submit_ns,
    ]
}

fn writing(block: Block) -> Outcome {
    let mut stream = WriteStream::builder().bulk(true).build()?;
    let file: WriteFile = stream.open("table", FileOptions::new())?;
    file.reserve(0..8192)?;
    stream.write(&file, 0, b"a block")?;
    stream.forward(&file, 1, block)?;
    stream.flush()?;
    stream.unlink(["old"])?;
    let mut log = Log::new(stream, file)?;
    let _: Range<u64> = log.append(b"a commit")?;
    let _: u64 = log.wait()?;
    Ok(())
}
