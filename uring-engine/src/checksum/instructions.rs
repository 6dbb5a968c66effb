//! Chooses an instruction set at run time, and runs a loop compiled for it.

#![cfg_attr(
    target_arch = "x86_64",
    expect(
        unsafe_code,
        reason = "calls functions compiled for features found at run time"
    )
)]

use std::sync::LazyLock;

use super::mix::{self, COLUMNS, Row};

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instructions(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Set {
    /// What every CPU of the architecture has. On aarch64 that includes NEON.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Sse41,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Instructions {
    /// The widest set of this CPU.
    pub fn best() -> Self {
        static BEST: LazyLock<Instructions> = LazyLock::new(|| {
            Instructions::available()
                .last()
                .unwrap_or(Instructions(Set::Baseline))
        });
        *BEST
    }

    /// Every set of this CPU, from the narrowest to the widest.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            (Set::Baseline, true),
            #[cfg(target_arch = "x86_64")]
            (Set::Sse41, is_x86_feature_detected!("sse4.1")),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, is_x86_feature_detected!("avx2")),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512, is_x86_feature_detected!("avx512f")),
        ]
        .into_iter()
        .filter_map(|(set, present)| present.then_some(Self(set)))
    }

    /// The set's usual name, such as `avx2`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Baseline if cfg!(target_arch = "x86_64") => "sse2",
            Set::Baseline if cfg!(target_arch = "aarch64") => "neon",
            Set::Baseline => "portable",
            #[cfg(target_arch = "x86_64")]
            Set::Sse41 => "sse4.1",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => "avx512",
        }
    }

    /// Mixes `rows` into `hashes`, as [`mix::portable`] does.
    pub(super) fn mix(self, hashes: &mut [u32; COLUMNS], rows: &[Row]) {
        match self.0 {
            Set::Baseline => mix::portable(hashes, rows),
            // SAFETY: only `available` makes this value, after it has detected SSE4.1.
            #[cfg(target_arch = "x86_64")]
            Set::Sse41 => unsafe { mix::x86::sse41(hashes, rows) },
            // SAFETY: only `available` makes this value, after it has detected AVX2.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { mix::x86::avx2(hashes, rows) },
            // SAFETY: only `available` makes this value, after it has detected AVX-512F.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { mix::x86::avx512(hashes, rows) },
        }
    }

    /// Runs `work`, which must be `#[inline(always)]` for the compiler to vectorise it anew.
    #[inline(always)]
    pub(super) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            Set::Baseline => work(),
            // SAFETY: only `available` makes this value, after it has detected SSE4.1.
            #[cfg(target_arch = "x86_64")]
            Set::Sse41 => unsafe { x86::with_sse41(work) },
            // SAFETY: only `available` makes this value, after it has detected AVX2.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { x86::with_avx2(work) },
            // SAFETY: only `available` makes this value, after it has detected AVX-512F.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { x86::with_avx512(work) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    #[target_feature(enable = "sse4.1")]
    pub fn with_sse41<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[target_feature(enable = "avx2")]
    pub fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[target_feature(enable = "avx512f")]
    pub fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
