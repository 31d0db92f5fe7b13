//! The one delivery loop: batching, retries, rate limits, dead letters and metrics for every destination.

mod batch;
mod delivery;
mod destination;
mod feed;
mod head_start;
mod policy;
mod relief;
mod schedule;
mod status;
pub mod stream;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use delivery::{Delivery, Next, Now, Parts};
pub use destination::{Abandoned, Destination, Encoder, Refusal, Restage, RetryAfter};
pub use policy::Policy;
pub use status::{DeliveryMetrics, Flush, State, Status};
