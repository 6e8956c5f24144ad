//! Safe, owning wrappers over libfabric.
