//! ringtune's terminal dashboard.
