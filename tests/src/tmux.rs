//! The tmux rig.
