//! The `iceberg` destination, read back by pyiceberg and Spark.

mod adopted;
mod auth;
mod exactly_once;
mod lake;
mod maintenance;
mod replies;
mod slow;
mod tables;
