//! The fio rig.
