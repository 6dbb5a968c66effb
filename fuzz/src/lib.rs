//! Makes a [bolero] target of a parser and some valid inputs.

use std::fmt::Display;
use std::fs;
use std::path::Path;

pub use bolero;

/// Numbers at which arithmetic goes wrong.
const NUMBERS: &str = "0 1 -1 -0 0.5 128 1025 65536 4294967295 4294967296 4398046511104 \
    9223372036854775808 18446744073709551615 18446744073709551616 1e308 1e-320 1e999 nan inf null";
/// Text that means something to one of the formats or to a terminal. The first is empty.
const TOKENS: &str =
    "|\n|\r|\0| |\u{feff}|\u{202e}|\u{130}|\x1b[2J|\\u001b|\"|'|\\|[|]|{|}|#|=|.|:|,|;|/*|$$";

/// The body of the test `$name`. `$parse` takes bytes, tells whether they were valid, and panics at
/// a fault.
///
/// `cargo bolero test` fuzzes it from the `$samples`, and saves an input that fails in
/// `__fuzz__/NAME/crashes/`, beside the source file. `cargo test` replays those, after `$edits`
/// seeded edits of the samples.
#[macro_export]
macro_rules! target {
    ($name:literal, $edits:expr, $samples:expr, $parse:expr $(,)?) => {{
        let parse = $parse;
        let target = $crate::bolero::check!(name = $name);
        $crate::start(file!(), $name, $edits, &$samples, &parse);
        // Its own random inputs would differ from run to run.
        target.with_iterations(0).for_each(|input: &[u8]| {
            parse(input);
        });
    }};
}

/// Gives the samples to the fuzzer, or else runs the seeded edits.
#[doc(hidden)]
#[expect(unexpected_cfgs, reason = "cargo-bolero sets `fuzzing`")]
pub fn start(
    source: &str,
    name: &str,
    edits: usize,
    samples: &[impl AsRef<[u8]>],
    parse: impl Fn(&[u8]) -> bool,
) {
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    assert!(
        samples.iter().all(|sample| parse(sample)),
        "a sample is refused"
    );
    if cfg!(fuzzing) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(source);
        let corpus = source.with_file_name("__fuzz__").join(name).join("corpus");
        fs::create_dir_all(&corpus).unwrap();
        for (number, sample) in samples.iter().enumerate() {
            fs::write(corpus.join(format!("sample-{number}")), sample).unwrap();
        }
        return;
    }
    let mut random = fastrand::Rng::with_seed(0);
    let inputs = samples.iter().cycle().take(edits);
    let valid = inputs
        .filter(|sample| parse(&edited(sample, &mut random)))
        .count();
    assert!(
        (1..edits).contains(&valid),
        "{valid} of {edits} edits are valid"
    );
}

/// `sample` with another number for one of its own, or with a token for up to three of its bytes.
fn edited(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = sample.to_vec();
    for _ in 0..random.u8(1..=2) {
        let (before, rest) = input.split_at(random.usize(..=input.len()));
        let starts_number = |at: &usize| {
            rest[*at].is_ascii_digit()
                && !input[..before.len() + at]
                    .last()
                    .is_some_and(u8::is_ascii_digit)
        };
        let (at, length, choices) = match (0..rest.len()).find(starts_number) {
            Some(at) if random.bool() => {
                let digits = rest[at..].iter().take_while(|byte| byte.is_ascii_digit());
                (before.len() + at, digits.count(), NUMBERS.split(' '))
            }
            _ => (
                before.len(),
                random.usize(..4).min(rest.len()),
                TOKENS.split('|'),
            ),
        };
        let choice = random.choice(choices.collect::<Vec<_>>()).unwrap();
        input.splice(at..at + length, choice.bytes());
    }
    input
}

/// What a parser made of its input. A refusal must be short, and safe to print.
pub fn taken<T>(outcome: Result<T, impl Display>) -> Option<T> {
    let check = |error: &_| {
        let said = format!("{error:#}");
        let is_fit = (1..1000).contains(&said.len()) && !said.contains(char::is_control);
        assert!(is_fit, "{said:?}");
    };
    outcome.inspect_err(check).ok()
}

/// A parser of bytes, from one of text.
pub fn as_text(parse: impl Fn(&str) -> bool) -> impl Fn(&[u8]) -> bool {
    move |input| parse(&String::from_utf8_lossy(input))
}

/// A parser of bytes, from one of files.
pub fn as_file(parse: impl Fn(&Path) -> bool) -> impl Fn(&[u8]) -> bool {
    move |input| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, input).unwrap();
        parse(file.path())
    }
}
