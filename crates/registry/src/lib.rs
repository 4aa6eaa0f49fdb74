//! Sharing files through an OCI registry, each as an image with one layer.
//!
//! A [`Repository`] is a `--registry` option. The [`Client`] finds, downloads and uploads, over a
//! `session` that signs in with the `credentials` of docker and podman. `image` has the documents.
//! What the files are is the caller's affair.

mod client;
mod credentials;
mod digest;
mod image;
mod repository;
mod session;

pub use client::Client;
pub use digest::Sha256;
pub use image::{Blob, Image};
pub use repository::Repository;
