//! The examples of the manual and of the reference, as they were released. Each runs.

type Outcome = Result<(), Box<dyn std::error::Error>>;

#[test]
fn a_stream_of_chosen_blocks() -> Outcome {
    use uring_engine::{Engine, StreamOptions};

    let engine = Engine::builder().pool_bytes(16 << 20).build()?;
    let file = engine.open(std::env::current_exe()?)?;
    let wanted = [0, 1, 2, 40, 7].map(|number| file.block(number));
    for block in engine.stream(wanted.into_iter(), StreamOptions::new()) {
        let block = block?; // The pool's own bytes, pinned until this is dropped.
        println!("block {} has {} bytes", block.id().number, block.len());
    }
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn a_stripe() -> Outcome {
    use uring_engine::{Engine, StreamOptions, Stripe};

    let (engine, folder) = (Engine::builder().build()?, tempfile::tempdir()?);
    let mut members = Vec::new();
    for member in 0..4 {
        let path = folder.path().join(member.to_string());
        std::fs::write(&path, [member; 8192])?;
        members.push(engine.open(path)?);
    }
    let stripe = Stripe::new(members, 1)?;
    let row = (0..stripe.row_blocks()).map(|number| stripe.block(number));
    for (member, block) in (0..).zip(engine.stream(row, StreamOptions::new().stripe(&stripe))) {
        assert_eq!(block?[0], member);
    }
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn an_autopilot_with_a_profile() -> Outcome {
    use uring_engine::tune::{Autopilot, Config, Memory, Tuner};
    use uring_engine::{Control, Direction, Machine, Profile};

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("profile.toml");
    let memory = match path.exists() {
        true => Memory::from_profile(&Profile::load(&path)?, Direction::Read),
        false => Memory::default(),
    };
    let control = Control::default();
    let tuner = Tuner::new(Config::default(), memory);
    let autopilot = Autopilot::start(&control, Direction::Read, tuner)?;
    // Build engines with `.control(&control)`, and run the load.
    let learned = autopilot.stop().entries(Direction::Read);
    if !learned.is_empty() {
        Profile::new(Machine::detect(Some(folder.path())), learned).save(&path)?;
    }
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn a_scan_of_a_whole_file() -> Outcome {
    use uring_engine::{Engine, StreamOptions};

    let engine = Engine::builder().build()?;
    let file = engine.open(std::env::current_exe()?)?;
    let mut bytes = 0;
    for block in engine.stream(file.all_blocks(), StreamOptions::new().bulk(true)) {
        bytes += block?.len() as u64;
    }
    assert_eq!(bytes, file.size());
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn a_checkpoint() -> Outcome {
    use uring_engine::{FileOptions, write::WriteStream};

    let folder = tempfile::tempdir()?;
    let mut stream = WriteStream::builder().build()?;
    let file = stream.create(folder.path().join("table"), FileOptions::new())?;
    for number in [2, 0, 1] {
        stream.buffer(&file, number)?.fill(number as u8);
    }
    stream.checkpoint()?; // One write of three blocks; then the file and its folder are synced.
    assert_eq!(std::fs::read(file.path())?[2 * 8192], 2);
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn a_commit() -> Outcome {
    use uring_engine::{
        FileOptions,
        write::{Log, WriteStream},
    };

    let folder = tempfile::tempdir()?;
    let mut stream = WriteStream::builder().build()?;
    let file = stream.create(folder.path().join("log"), FileOptions::new())?;
    let mut log = Log::new(stream, file)?;
    let place = log.append(b"a commit")?;
    while log.wait()? < place.end {}
    Ok::<(), Box<dyn std::error::Error>>(())
}
