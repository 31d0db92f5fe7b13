//! Producing through librdkafka's C API. The crate's `send` copies each value, and looks its topic up by name.

use std::ffi::{CString, c_int};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rdkafka::bindings::{self as ffi, rd_kafka_vtype_t as Argument};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::headers::Headers;
use super::message::Message;
use super::producer::Client;

const ANY_PARTITION: i32 = -1;

/// A client's handle for one topic.
pub struct Topic<'a> {
    pub name: &'a str,
    client: *mut ffi::rd_kafka_t,
    handle: NonNull<ffi::rd_kafka_topic_t>,
    lifetime: PhantomData<&'a Client>,
}

impl<'a> Topic<'a> {
    pub fn new(client: &'a Client, name: &'a str) -> Result<Self, Code> {
        let (client, text) = (client.client().native_ptr(), CString::new(name).or(Err(Code::InvalidTopic))?);
        // SAFETY: the client is alive, the name is copied, and the last error is this thread's own.
        let handle = unsafe {
            NonNull::new(ffi::rd_kafka_topic_new(client, text.as_ptr(), ptr::null_mut()))
                .ok_or_else(|| Code::from(ffi::rd_kafka_last_error()))?
        };
        Ok(Self { name, client, handle, lifetime: PhantomData })
    }

    /// Queues a message. Unless that fails, it gets one delivery report, which carries `number`.
    ///
    /// # Safety
    ///
    /// After a success, `message.value` must stay in place until that report, or until the client is destroyed.
    pub unsafe fn produce(
        &self,
        message: &Message<'_>,
        headers: Headers,
        partition: Option<i32>,
        time_ms: i64,
        number: usize,
    ) -> Result<(), Code> {
        let key = if message.key.is_empty() { ptr::null() } else { message.key.as_ptr() };
        // SAFETY: each argument has the C type that rdkafka.h gives for its tag. The key is copied, and the
        // caller vouches for the value.
        let outcome = unsafe {
            ffi::rd_kafka_producev(
                self.client,
                Argument::RD_KAFKA_VTYPE_RKT as c_int,
                self.handle.as_ptr(),
                Argument::RD_KAFKA_VTYPE_PARTITION as c_int,
                partition.unwrap_or(ANY_PARTITION),
                Argument::RD_KAFKA_VTYPE_VALUE as c_int,
                message.value.as_ptr(),
                message.value.len(),
                Argument::RD_KAFKA_VTYPE_KEY as c_int,
                key,
                message.key.len(),
                Argument::RD_KAFKA_VTYPE_OPAQUE as c_int,
                ptr::without_provenance::<u8>(number),
                Argument::RD_KAFKA_VTYPE_TIMESTAMP as c_int,
                time_ms,
                Argument::RD_KAFKA_VTYPE_HEADERS as c_int,
                headers.as_ptr(),
                Argument::RD_KAFKA_VTYPE_END as c_int,
            )
        };
        if outcome != ffi::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(outcome.into());
        }
        // The message owns them now.
        std::mem::forget(headers);
        Ok(())
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that `new` took. Queued messages hold their own.
        unsafe { ffi::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}
