//! Fuzzes every parser of the project with seeded mutations of valid input.
//!
//! `cargo test` gives each a short run that is always the same. `RINGTUNE_FUZZ_SECONDS` gives each
//! that long instead, from a new seed. An input that fails is saved in `findings/TARGET/`, and
//! every later run starts with those.

mod mutate;
mod targets;

use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// An input that takes this long has hung its parser.
const HANG: Duration = Duration::from_secs(20);
const MOST_KEPT: usize = 256;

/// Feeds mutants of `seeds` to `parse`, which tells whether it took one and panics at a fault.
fn fuzz(
    target: &str,
    rounds: u64,
    seeds: &[impl AsRef<[u8]>],
    mut parse: impl FnMut(&[u8]) -> bool + Send + 'static,
) {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src/fuzz/findings")
        .join(target);
    let ((inputs, waiting), (verdict, verdicts)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    thread::spawn(move || {
        waiting
            .iter()
            .try_for_each(|input| verdict.send(parse(&input)))
    });
    let takes = |input: &[u8]| {
        inputs.send(input.to_vec()).unwrap();
        verdicts.recv_timeout(HANG).unwrap_or_else(|_| {
            let path = findings.join(format!("{:08x}", crc32fast::hash(input)));
            fs::create_dir_all(&findings)
                .and_then(|()| fs::write(&path, input))
                .unwrap();
            panic!(
                "{target} panicked or hung on the input in {}",
                path.display()
            );
        })
    };
    for finding in fs::read_dir(&findings).into_iter().flatten() {
        takes(&fs::read(finding.unwrap().path()).unwrap());
    }

    let mut corpus: Vec<_> = seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
    assert!(
        corpus.iter().all(|seed| takes(seed)),
        "{target} refuses a seed, so its mutants would reach little"
    );
    let seconds = std::env::var("RINGTUNE_FUZZ_SECONDS")
        .ok()
        .map(|seconds| seconds.parse().expect("whole seconds"));
    let end = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut random = fastrand::Rng::with_seed(end.map_or(0, |_| fastrand::u64(..)));
    let (mut tried, mut taken) = (0, 0);
    while end.map_or(tried < rounds, |end| Instant::now() < end) {
        // Half come straight from a seed, since the kept ones drift towards whatever is easily taken.
        let parents = if random.bool() {
            seeds.len()
        } else {
            corpus.len()
        };
        let input = mutate::mutant(&corpus[..parents], &mut random);
        tried += 1;
        if takes(&input) {
            taken += 1;
            // What was taken is mutated further, which reaches deeper than one step from a seed.
            match corpus.len() < MOST_KEPT {
                true => corpus.push(input),
                false => corpus[random.usize(seeds.len()..MOST_KEPT)] = input,
            }
        }
    }
    println!("{target}: {tried} inputs, {taken} taken");
    assert!(
        (1..tried).contains(&taken),
        "{target} took {taken} of {tried} mutants"
    );
}
