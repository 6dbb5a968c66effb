//! PostgreSQL's page checksum, on the widest vector instructions that the CPU has.
//!
//! ```
//! use uring_engine::checksum::{PAGE_BYTES, verify_page};
//!
//! assert!(verify_page(&[0; PAGE_BYTES], 7).is_ok(), "a page that was never written");
//! assert!(verify_page(&[1; PAGE_BYTES], 7).is_err());
//! ```

mod instructions;
mod mix;
mod postgres;

#[doc(hidden)]
pub use instructions::Instructions;
#[doc(hidden)]
pub use postgres::page_checksum;
pub use postgres::{BadPage, PAGE_BYTES, verify_page};

/// The wrapping sum of `bytes` as little-endian 64-bit words, the last one padded with zeros.
///
/// It is the cheapest way to look at every byte, so it stands in for a consumer in measurements.
#[doc(hidden)]
pub fn sum_words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let last = rest
        .iter()
        .rfold(0, |word, &byte| word << 8 | u64::from(byte));
    Instructions::best().run(
        #[inline(always)]
        || {
            let mut sum = last;
            for word in words {
                sum = sum.wrapping_add(u64::from_le_bytes(*word));
            }
            sum
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_covers_whole_words_and_a_short_tail() {
        assert_eq!(sum_words(&[]), 0);
        assert_eq!(sum_words(&[1, 0, 0, 0, 0, 0, 0, 0, 2, 1]), 1 + 0x0102);
        assert_eq!(sum_words(&[0xFF; 8192]), 0u64.wrapping_sub(1024));
    }
}
