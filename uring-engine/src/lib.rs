//! Self-tuning read streams on io_uring.
