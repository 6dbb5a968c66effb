//! Makes an input that is nearly one of those given.

use fastrand::Rng;

const LARGEST_BYTES: usize = 96 << 10;

/// Numbers at which arithmetic and conversions go wrong.
const NUMBERS: &str = "0 1 2 -1 -0 0.5 128 1024 1025 65536 4294967295 4294967296 4398046511104 \
    9223372036854775807 9223372036854775808 18446744073709551615 18446744073709551616 \
    1e308 -1e308 1e-320 1e999 nan inf null";

/// Bytes that mean something to one of the formats, or to a terminal.
const TOKENS: [&str; 28] = [
    "\n",
    "\r\n",
    "\r",
    "\0",
    " ",
    "\u{feff}",
    "\u{202e}",
    "\u{1f980}",
    "\u{130}",
    "\u{3bc}",
    "\x1b[2J",
    "\"",
    "'",
    "\\",
    "\\u001b",
    "[",
    "]",
    "{",
    "}",
    "#",
    "=",
    ".",
    ":",
    ",",
    ";",
    "/*",
    "$$",
    "E'",
];

/// One of `corpus`, after a few edits.
pub fn mutant(corpus: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = corpus[random.usize(..corpus.len())].clone();
    // Edits of numbers alone keep the syntax whole, and so reach what lies behind the parser.
    let kinds = if random.bool() { 1 } else { 9 };
    for _ in 0..1 << random.u8(..3) {
        let start = random.usize(..=input.len());
        let end = input.len().min(start + random.usize(..16));
        let (range, with): (_, Vec<u8>) = match random.u8(..kinds) {
            0 => {
                let start = start
                    + input[start..]
                        .iter()
                        .take_while(|byte| !byte.is_ascii_digit())
                        .count();
                let in_number = |byte: &&u8| byte.is_ascii_digit() || **byte == b'.';
                let before = input[..start].iter().rev().take_while(in_number).count();
                let after = input[start..].iter().take_while(in_number).count();
                let numbers: Vec<_> = NUMBERS.split(' ').collect();
                (
                    start - before..start + after,
                    numbers[random.usize(..numbers.len())].into(),
                )
            }
            1 => (
                start..end,
                input[start..end]
                    .iter()
                    .map(|byte| byte ^ u8::from(random.u8(..8) == 0) << random.u8(..8))
                    .collect(),
            ),
            2 => (start..end, Vec::new()),
            3 => (start..input.len(), Vec::new()),
            4 => (start..start, TOKENS[random.usize(..TOKENS.len())].into()),
            5 => (start..start, vec![random.u8(..)]),
            6 => (start..start, input[start..end].repeat(1 << random.u8(..12))),
            7 => (start..end, input[start..end].to_ascii_uppercase()),
            _ => {
                let other = &corpus[random.usize(..corpus.len())];
                (
                    start..end,
                    other[random.usize(..=other.len())..]
                        .iter()
                        .take(random.usize(..64))
                        .copied()
                        .collect(),
                )
            }
        };
        input.splice(range, with);
        input.truncate(LARGEST_BYTES);
    }
    input
}
