//! The slow_disk rig.
