//! Writing, end to end, and the slow disk that it is tried on.

mod rig;
