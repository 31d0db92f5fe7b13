//! librdkafka's lists of headers, used again from message to message.
//!
//! Making one takes three allocations, which another thread then frees. Sparing them saves a few percent of the CPU.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::slice;

use rdkafka::bindings::{self as ffi, rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR as OK};
use rdkafka::message::BorrowedMessage;

use super::message::Message;

pub struct Headers(NonNull<ffi::rd_kafka_headers_t>);

// SAFETY: a list is plain heap memory, and this is its only owner.
unsafe impl Send for Headers {}

impl Headers {
    /// The headers of `message`, written over those of `spare` if they are as long.
    pub fn of(message: &Message<'_>, spare: Option<Self>) -> Self {
        spare.and_then(|spare| spare.overwrite(message)).unwrap_or_else(|| Self::new(message))
    }

    /// Takes the list away from a message that has been reported.
    pub fn salvage(message: &BorrowedMessage<'_>) -> Option<Self> {
        let mut list = ptr::null_mut();
        // SAFETY: the message is alive, and nothing reads its headers after its report. A failure leaves `list` null.
        unsafe { ffi::rd_kafka_message_detach_headers(message.ptr(), &mut list) };
        NonNull::new(list).map(Self)
    }

    pub fn as_ptr(&self) -> *mut ffi::rd_kafka_headers_t {
        self.0.as_ptr()
    }

    fn new(message: &Message<'_>) -> Self {
        // SAFETY: the library aborts sooner than return null, and copies each name and value.
        unsafe {
            let list = ffi::rd_kafka_headers_new(1);
            for (name, value) in message.headers() {
                ffi::rd_kafka_header_add(list, name.as_ptr(), -1, value.as_ptr().cast(), value.len() as isize);
            }
            Self(NonNull::new_unchecked(list))
        }
    }

    fn overwrite(mut self, message: &Message<'_>) -> Option<Self> {
        let mut count = 0;
        for (name, value) in message.headers() {
            let (_, old) = self.get(count).filter(|(old_name, old)| *old_name == name && old.len() == value.len())?;
            old.copy_from_slice(value);
            count += 1;
        }
        self.get(count).is_none().then_some(self)
    }

    fn get(&mut self, index: usize) -> Option<(&CStr, &mut [u8])> {
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        // SAFETY: after a success both point into an allocation that the list owns, and no value of ours is null. The
        // library keeps nothing that it has derived from a value but its length, so the bytes may change.
        unsafe {
            (ffi::rd_kafka_header_get_all(self.as_ptr(), index, &mut name, &mut value, &mut len) == OK)
                .then(|| (CStr::from_ptr(name), slice::from_raw_parts_mut(value.cast_mut().cast(), len)))
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        // SAFETY: a list that a message has taken over is forgotten, not dropped.
        unsafe { ffi::rd_kafka_headers_destroy(self.as_ptr()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_list_leaves_no_trace() {
        let cases: [&[&str]; 6] =
            [&["a-9"], &["a-8"], &["a-10"], &["a-11", "t", "host", ""], &["a-12", "t", "", "path"], &["a-13"]];
        let mut spare = None;
        for values in cases {
            let parts = ["topic", "", "value"].iter().chain(values);
            let item: Vec<_> =
                parts.flat_map(|part| (part.len() as u32).to_ne_bytes().into_iter().chain(part.bytes())).collect();
            let message = Message::read(&item);
            let mut list = Headers::of(&message, spare);
            for (index, (name, value)) in message.headers().enumerate() {
                assert_eq!(list.get(index), Some((name, &mut value.to_vec()[..])));
            }
            assert_eq!(list.get(message.headers().count()), None);
            spare = Some(list);
        }
    }
}
