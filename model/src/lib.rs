//! The types that ringtune's parts share.
