//! The postgres rig.
