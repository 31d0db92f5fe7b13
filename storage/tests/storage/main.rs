//! The queue, through its public interface.

mod bundles;
mod crashes;
mod damage;
mod folder;
mod golden;
mod letters;
mod limits;
mod properties;
mod queue;
mod rebuild;
mod rig;
mod syncs;
