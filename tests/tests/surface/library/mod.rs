//! Programs that were written against a release of `uring-engine`. The compiler is the check, so
//! they stay as they are when the manual and the examples move on.

#[expect(dead_code, reason = "it only has to compile")]
mod calls;
mod manual;
#[expect(dead_code, reason = "it only has to compile")]
mod own_pool;
#[expect(dead_code, reason = "it only has to compile")]
mod scan;
