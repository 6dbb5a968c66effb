//! The inner loop of the page checksum, once for each instruction set.
//!
//! For each row, a hash is stirred and then takes in its column's word. In that order the two
//! exclusive ors stand side by side, and AVX-512 does both in one instruction.

pub const COLUMNS: usize = 32;
pub type Row = [u8; COLUMNS * 4];

const MULTIPLIER: u32 = 16_777_619;
const SHIFT: u32 = 17;

/// For the compiler to vectorise with what every CPU of the architecture has.
pub fn portable(hashes: &mut [u32; COLUMNS], rows: &[Row]) {
    for row in rows {
        for (hash, word) in hashes.iter_mut().zip(row.as_chunks().0) {
            *hash = hash.wrapping_mul(MULTIPLIER) ^ (*hash >> SHIFT) ^ u32::from_ne_bytes(*word);
        }
    }
}

/// These are spelled out, because with AVX2 the compiler shuffles every row and halves the speed.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "views arrays of integers as vectors")]
pub mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{COLUMNS, MULTIPLIER, Row, SHIFT};

    macro_rules! mix {
        ($name:ident $feature:literal $vector:ident $splat:ident $times:ident $shift:ident $xor:ident) => {
            #[target_feature(enable = $feature)]
            pub fn $name(hashes: &mut [u32; COLUMNS], rows: &[Row]) {
                type Vectors = [$vector; size_of::<Row>() / size_of::<$vector>()];
                let multiplier = $splat(MULTIPLIER as i32);
                // SAFETY: the types have one size, and any bits are valid for both.
                let mut vectors = unsafe { transmute::<[u32; COLUMNS], Vectors>(*hashes) };
                for row in rows {
                    // SAFETY: as above.
                    let row = unsafe { transmute::<Row, Vectors>(*row) };
                    for (hash, words) in vectors.iter_mut().zip(&row) {
                        let shifted = $shift::<{ SHIFT as _ }>(*hash);
                        *hash = $xor($times(*hash, multiplier), $xor(shifted, *words));
                    }
                }
                // SAFETY: as above.
                *hashes = unsafe { transmute::<Vectors, [u32; COLUMNS]>(vectors) };
            }
        };
    }

    mix!(sse41 "sse4.1" __m128i _mm_set1_epi32 _mm_mullo_epi32 _mm_srli_epi32 _mm_xor_si128);
    mix!(avx2 "avx2" __m256i _mm256_set1_epi32 _mm256_mullo_epi32 _mm256_srli_epi32 _mm256_xor_si256);
    mix!(avx512 "avx512f" __m512i _mm512_set1_epi32 _mm512_mullo_epi32 _mm512_srli_epi32 _mm512_xor_si512);
}
