//! eBPF probes on io_uring and the block layer.
