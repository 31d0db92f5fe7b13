//! Tells a 429 that asks for patience from one that no wait will end.

/// The limits on indexing memory, as refusals name them. The first that is found counts: OpenSearch also names a limit
/// of the shard, which grows on demand.
const LIMITS: [&str; 5] = [
    "node_max_coordinating_and_primary_bytes=",
    "max_coordinating_and_primary_bytes=",
    "max_coordinating_bytes=",
    "max_primary_bytes=",
    "allowed limit of [",
];
/// `coordinating_operation_bytes`, or that of the primary, shard or node; or a document's size.
const SIZES: [&str; 2] = ["_operation_bytes=", "operation of size ["];
/// The server counts a few hundred bytes more for each document, however short.
const MAX_OVERHEAD_FACTOR: usize = 4;

#[derive(Debug, Clone, Copy)]
pub struct Sent {
    pub records: usize,
    pub bytes: usize,
}

impl Sent {
    /// Why the request can't pass even on an idle node, if the text of a 429 shows that.
    pub fn never_fits(self, refusal: &str) -> Option<String> {
        let figure = |name: &str| -> Option<usize> {
            refusal.split_once(name)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let (limit, size) = (LIMITS.into_iter().find_map(figure)?, SIZES.into_iter().find_map(figure)?);
        // A server that reads a request piece by piece names only the last piece. A needless split costs little.
        let size = if self.records > 1 { size.max(self.bytes * MAX_OVERHEAD_FACTOR) } else { size };
        (size > limit).then(|| format!("larger than the {limit} bytes that the server has for indexing it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_over_the_limit_by_itself_never_fits() {
        let never_fits = |records, bytes, piece: usize| {
            let text = format!("[all_bytes=4900, coordinating_operation_bytes={piece}, max_coordinating_bytes=5000]");
            Sent { records, bytes }.never_fits(&text).is_some()
        };
        assert!(never_fits(1, 6000, 6300) && never_fits(7, 7000, 1000));
        assert!(!never_fits(1, 4000, 4300) && !never_fits(7, 700, 200));
        assert_eq!(Sent { records: 9, bytes: 1 << 30 }.never_fits("disk usage exceeded flood-stage watermark"), None);
    }

    #[test]
    fn a_shards_limit_is_no_reason_to_give_up() {
        let never_fits = |node_limit: usize| {
            let shard = "shard_operation_bytes=900, shard_max_coordinating_and_primary_bytes=50";
            let text = format!("[{shard}] OR [node_max_coordinating_and_primary_bytes={node_limit}]");
            Sent { records: 1, bytes: 700 }.never_fits(&text).is_some()
        };
        assert!(never_fits(800) && !never_fits(5000));
    }
}
