//! The guest rig.
