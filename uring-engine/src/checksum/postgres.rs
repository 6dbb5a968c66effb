//! The checksum of PostgreSQL's on-disk format.
//!
//! A page is 64 rows of 32 words. Each column has a hash of its own, so one row is a few vector
//! operations. Words are in the machine's byte order, as the server writes them.

use std::ops::Range;

use super::Instructions;
use super::mix::{COLUMNS, Row};

/// The size of a PostgreSQL page.
pub const PAGE_BYTES: usize = 8192;

/// Where the header keeps the checksum.
const CHECKSUM_FIELD: Range<usize> = 8..10;
/// Where the header keeps the end of the free space, which is zero until the page is first used.
const UPPER_FIELD: Range<usize> = 14..16;

/// The value from which each column's hash starts. The format fixes them.
#[rustfmt::skip]
const SEEDS: [u32; COLUMNS] = [
    0x5B1F_36E9, 0xB852_5960, 0x02AB_50AA, 0x1DE6_6D2A, 0x79FF_467A, 0x9BB9_F8A3, 0x217E_7CD2,
    0x83E1_3D2C, 0xF8D4_474F, 0xE39E_B970, 0x42C6_AE16, 0x9932_16FA, 0x7B09_3B5D, 0x98DA_FF3C,
    0xF718_902A, 0x0B1C_9CDB, 0xE58F_764B, 0x1876_36BC, 0x5D7B_3BB1, 0xE73D_E7DE, 0x92BE_C979,
    0xCCA6_C0B2, 0x304A_0979, 0x85AA_43D4, 0x7831_25BB, 0x6CA8_EAA2, 0xE407_EAC6, 0x4B5C_FC3E,
    0x9FBF_8C76, 0x15CA_20BE, 0xF2CA_9FD3, 0x959B_D756,
];

/// Why a page failed verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadPage {
    /// The page's bytes or its position are not those that the server checksummed.
    #[error("the page's checksum is {computed:04X} but its header says {stored:04X}")]
    Mismatch {
        /// The checksum in the header.
        stored: u16,
        /// The checksum of the bytes.
        computed: u16,
    },
    /// The header holds zero, which no checksum is.
    #[error("the page has no checksum (is data_checksums off?)")]
    Missing,
    /// The header marks the page as unused, yet it holds data.
    #[error("the page's header is blank but the rest is not")]
    BlankHeader,
    /// There are more or fewer bytes than a page has.
    #[error("the page has {0} bytes instead of {PAGE_BYTES}")]
    Size(usize),
}

/// Checks a page as the server does when it reads one. A page of zeros passes.
///
/// `block` is the page's number in its relation, which runs on across segment files.
pub fn verify_page(bytes: &[u8], block: u32) -> Result<(), BadPage> {
    let page: &[u8; PAGE_BYTES] = bytes.try_into().map_err(|_| BadPage::Size(bytes.len()))?;
    let field = |at: Range<usize>| u16::from_ne_bytes([page[at.start], page[at.end - 1]]);
    if field(UPPER_FIELD) == 0 {
        let unused = *page == [0; PAGE_BYTES];
        return unused.then_some(()).ok_or(BadPage::BlankHeader);
    }
    match (
        field(CHECKSUM_FIELD),
        page_checksum(page, block, Instructions::best()),
    ) {
        (0, _) => Err(BadPage::Missing),
        (stored, computed) if stored != computed => Err(BadPage::Mismatch { stored, computed }),
        _ => Ok(()),
    }
}

/// The checksum that belongs in the header of `page`, whatever is there now.
pub fn page_checksum(page: &[u8; PAGE_BYTES], block: u32, instructions: Instructions) -> u16 {
    let rows: &[Row] = page.as_chunks().0;
    let mut header = rows[0];
    header[CHECKSUM_FIELD].fill(0);
    let mut hashes = SEEDS;
    for (hash, word) in hashes.iter_mut().zip(header.as_chunks().0) {
        *hash ^= u32::from_ne_bytes(*word);
    }
    instructions.mix(&mut hashes, &rows[1..]);
    // One more stir for the last row, and two to spread its bits.
    instructions.mix(&mut hashes, &[[0; _]; 3]);
    let hash = hashes.iter().fold(block, |all, hash| all ^ hash);
    (hash % u32::from(u16::MAX) + 1) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed_page(seed: u64, block: u32) -> [u8; PAGE_BYTES] {
        let mut page = [0; PAGE_BYTES];
        fastrand::Rng::with_seed(seed).fill(&mut page);
        page[UPPER_FIELD].fill(1);
        let checksum = page_checksum(&page, block, Instructions::best());
        page[CHECKSUM_FIELD].copy_from_slice(&checksum.to_ne_bytes());
        page
    }

    #[test]
    fn every_instruction_set_gives_the_same_checksum() {
        for seed in 0..50 {
            let page = sealed_page(seed, 3);
            for instructions in Instructions::available() {
                let checksum = page_checksum(&page, 3, instructions).to_ne_bytes();
                assert_eq!(checksum, page[CHECKSUM_FIELD], "{}", instructions.name());
            }
        }
    }

    #[test]
    fn a_flipped_bit_in_any_row_or_a_moved_page_is_caught() {
        let page = sealed_page(1, 9);
        assert_eq!(verify_page(&page, 9), Ok(()));
        assert!(matches!(
            verify_page(&page, 10),
            Err(BadPage::Mismatch { .. })
        ));
        for at in (0..PAGE_BYTES).step_by(127) {
            let mut damaged = page;
            damaged[at] ^= 4;
            assert!(verify_page(&damaged, 9).is_err(), "byte {at}");
        }
    }

    #[test]
    fn each_kind_of_bad_page_is_told_apart() {
        let mut page = sealed_page(2, 0);
        assert_eq!(verify_page(&page[..100], 0), Err(BadPage::Size(100)));
        page[CHECKSUM_FIELD].fill(0);
        assert_eq!(verify_page(&page, 0), Err(BadPage::Missing));
        page[..4096].fill(0);
        assert_eq!(verify_page(&page, 0), Err(BadPage::BlankHeader));
        assert_eq!(verify_page(&[0; PAGE_BYTES], 0), Ok(()));
    }
}
