//! The tuner: moves a policy while the load runs.
