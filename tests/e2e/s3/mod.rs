//! S3, with MinIO as the server.

mod daemon;
mod replies;
mod store;
