//! Layers for an HTTP client that you already have.
