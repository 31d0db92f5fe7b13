//! From the entries of a runtime's log to whole records: fragments are rejoined, and each stream is framed by itself.
//!
//! What is still open is stored with the file's offset. That offset can't simply stay behind, because the other
//! stream's records pass the open one, and the file may be rotated before it ends.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::record::decode::cri::{Line, NOT_A_LOG_LINE, Stream, is_time};
use crate::record::json::unescape;
use crate::source::file::disk::Micros;
use crate::source::file::frame::{Codec, Flaw, Flush, Framer, Framing, Records, Resume, Text};
use crate::source::file::read::Reading;

/// Docker cuts lines at 16 KiB, so a shorter entry with no newline is the last that the container printed.
const DOCKER_FRAGMENT_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
struct DockerEntry<'a> {
    /// It always has an escape, for which serde would allocate.
    #[serde(borrow)]
    log: Option<&'a RawValue>,
    stream: &'a str,
    time: &'a str,
}

fn parse_docker<'a>(line: &'a [u8], text: &'a mut String) -> Option<Line<'a>> {
    let entry = serde_json::from_str::<DockerEntry>(simdutf8::basic::from_utf8(line).ok()?).ok()?;
    let escaped = entry.log.map_or(Some(""), |log| log.get().strip_prefix('"')?.strip_suffix('"'))?;
    text.clear();
    unescape(escaped, |piece| text.push_str(piece));
    let (partial, time) = (!text.ends_with('\n'), entry.time.as_bytes());
    let text = text.strip_suffix('\n').unwrap_or(text).as_bytes();
    is_time(time).then_some(Line { time, stream: Stream::named(entry.stream.as_bytes())?, partial, text })
}

/// Whether the records are all complete CRI lines, which can go into the queue as they are.
pub fn are_whole(data: &[u8], records: &Records, framing: &Framing) -> bool {
    let is_whole = |line: Line| !line.partial && (1..=framing.max_record_bytes).contains(&line.text.len());
    framing.multiline.is_none()
        && framing.codec == Codec::Utf8
        && records.spans.iter().all(|span| Line::parse(&data[span.range()]).is_some_and(is_whole))
}

/// The open ends of one container's two streams.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Joiner {
    streams: [Open; 2],
    #[serde(skip)]
    unescaped: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Open {
    /// Text that is not yet part of a record, with a line feed after each whole line.
    bytes: Vec<u8>,
    resume: Resume,
    /// The runtime's time for the first of the bytes, and for the start of the last line.
    record_time: Vec<u8>,
    line_time: Vec<u8>,
    line_start: usize,
    /// Docker's text is UTF-8 whatever the container printed.
    is_utf8: bool,
    is_last_output: bool,
    /// The wall time at which it last grew.
    grew_at: Micros,
    #[serde(skip)]
    framer: Option<Framer>,
}

/// Where records go, as CRI lines.
pub struct Output<'a> {
    pub framing: &'a Framing,
    pub text: &'a mut Text,
    pub scratch: &'a mut Records,
}

impl Joiner {
    pub fn is_empty(&self) -> bool {
        self.streams.iter().all(|open| open.bytes.is_empty() && open.resume == Resume::RecordStart)
    }

    /// Takes one line of a log in either format. One that is neither ships as it is, with `_error`.
    pub fn push(&mut self, line: &[u8], now: Micros, out: &mut Output) {
        if let Some(line) = Line::parse(line) {
            return self.streams[line.stream as usize].push(line, false, now, out);
        }
        match parse_docker(line, &mut self.unescaped) {
            Some(line) => self.streams[line.stream as usize].push(line, true, now, out),
            None => out.text.push(&[line], Some(Flaw::Other(NOT_A_LOG_LINE))),
        }
    }

    /// Ships what has been idle for long enough at `now`, and returns when the next will have been.
    pub fn expire(&mut self, reading: &Reading, now: Micros, out: &mut Output) -> Option<Micros> {
        let mut next = None;
        for (open, stream) in self.streams.iter_mut().zip([Stream::Stdout, Stream::Stderr]) {
            let patience = if open.is_last_output { reading.flush_after } else { reading.partial_line_timeout };
            let patience = if out.framing.multiline.is_some() { patience.max(reading.flush_after) } else { patience };
            for (flush, timeout) in [(Flush::Record, reading.flush_after), (Flush::Everything, patience)] {
                let due = open.grew_at + timeout;
                if now >= due {
                    open.frame(stream, flush, out);
                } else if !open.bytes.is_empty() {
                    next = Some(due.min(next.unwrap_or(due)));
                }
            }
        }
        next
    }

    /// Ships all that is open.
    pub fn finish(&mut self, out: &mut Output) {
        for (open, stream) in self.streams.iter_mut().zip([Stream::Stdout, Stream::Stderr]) {
            open.frame(stream, Flush::Everything, out);
        }
    }

    /// After a restart, the timeouts start again.
    pub fn restart_clock(&mut self, now: Micros) {
        self.streams.iter_mut().for_each(|open| open.grew_at = now);
    }

    /// Changes whenever records are taken out.
    pub fn open_bytes(&self) -> usize {
        self.streams.iter().map(|open| open.bytes.len()).sum()
    }
}

impl Open {
    fn push(&mut self, line: Line, is_docker: bool, now: Micros, out: &mut Output) {
        if self.resume == Resume::RecordStart && self.bytes.is_empty() {
            line.time.clone_into(&mut self.record_time);
        }
        if self.bytes.last().is_none_or(|&last| last == b'\n') {
            line.time.clone_into(&mut self.line_time);
            self.line_start = self.bytes.len();
        }
        self.bytes.extend_from_slice(line.text);
        self.bytes.extend((!line.partial).then_some(b'\n'));
        (self.is_utf8, self.grew_at) = (is_docker, now);
        self.is_last_output = is_docker && line.partial && line.text.len() < DOCKER_FRAGMENT_BYTES;
        self.frame(line.stream, Flush::Nothing, out);
    }

    fn frame(&mut self, stream: Stream, flush: Flush, out: &mut Output) {
        let codec = if self.is_utf8 { Codec::Utf8 } else { out.framing.codec };
        let framer = self.framer.get_or_insert_with(|| Framer::new(codec, self.resume));
        framer.codec = codec;
        out.scratch.clear();
        let consumed = framer.frame(out.framing, &mut self.bytes, flush, out.scratch);
        self.resume = framer.resume;
        for (span, flaw) in out.scratch.iter() {
            let time = if span.range().start < self.line_start { &self.record_time } else { &self.line_time };
            let (text, replaced) = codec.decode(&self.bytes[span.range()]);
            let flaw = flaw.or(replaced.then(|| Flaw::Undecodable(codec.name())));
            out.text.push(&[time, b" ", stream.name().as_bytes(), b" F ", &text], flaw);
        }
        if consumed > 0 && consumed >= self.line_start {
            self.record_time.clone_from(&self.line_time);
        }
        self.line_start = self.line_start.saturating_sub(consumed);
        self.bytes.drain(..consumed);
        if self.bytes.is_empty() {
            self.bytes.shrink_to(4 * DOCKER_FRAGMENT_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::source::file::Options;
    use crate::source::file::disk::SECOND;
    use crate::source::file::track::{decode, encode};

    struct Rig {
        reading: Reading,
        joiner: Joiner,
        text: Text,
    }

    impl Rig {
        fn new(options: &str) -> Self {
            let options: Options = crate::config::from_yaml(options, Path::new("/")).unwrap();
            Self { reading: options.reading(false), joiner: Joiner::default(), text: Text::default() }
        }

        fn push(&mut self, line: impl AsRef<[u8]>) {
            let mut out =
                Output { framing: &self.reading.framing, text: &mut self.text, scratch: &mut Records::default() };
            self.joiner.push(line.as_ref(), 0, &mut out);
        }

        fn expire(&mut self, now: Micros) -> Option<Micros> {
            let mut out =
                Output { framing: &self.reading.framing, text: &mut self.text, scratch: &mut Records::default() };
            self.joiner.expire(&self.reading, now, &mut out)
        }

        fn restart(&mut self) {
            self.joiner = decode(&encode(&self.joiner)).unwrap();
        }

        fn take(&mut self) -> Vec<String> {
            let Text { data, records } = std::mem::take(&mut self.text);
            records.spans.iter().map(|span| String::from_utf8_lossy(&data[span.range()]).into()).collect()
        }
    }

    fn cri(second: u8, rest: &str) -> String {
        format!("2027-01-02T10:00:{second:02}.123456789Z {rest}")
    }

    fn docker(second: u8, stream: &str, log: &str) -> String {
        serde_json::json!({"log": log, "stream": stream, "attrs": {"a": "b"}, "time": cri(second, "").trim()})
            .to_string()
    }

    #[test]
    fn a_line_of_the_other_stream_may_land_between_fragments() {
        let expected = [cri(2, "stderr F oops"), cri(1, "stdout F a \"long\" line")];
        let mut rig = Rig::new("{}");
        [cri(1, "stdout P a "), cri(2, "stderr F oops"), cri(3, "stdout P \"long\""), cri(4, "stdout F  line")]
            .iter()
            .for_each(|line| rig.push(line));
        assert_eq!(rig.take(), expected);
        [docker(1, "stdout", "a "), docker(2, "stderr", "oops\r\n"), docker(3, "stdout", "\"long\" line\n")]
            .iter()
            .for_each(|line| rig.push(line));
        assert_eq!(rig.take(), expected);
    }

    #[test]
    fn each_stream_has_its_own_multi_line_record_with_the_time_of_its_first_line() {
        let mut rig = Rig::new("multiline: {start: ^E}");
        for line in [
            cri(1, "stderr F E one"),
            cri(2, "stdout F E out"),
            cri(3, "stderr F  at a"),
            cri(4, "stderr P E"),
            cri(5, "stderr F  two"),
        ] {
            rig.push(line);
            rig.restart();
        }
        assert_eq!(rig.expire(0), Some(SECOND / 2));
        assert_eq!(rig.take(), [cri(1, "stderr F E one\n at a")]);
        assert_eq!(rig.expire(SECOND), None);
        assert_eq!(rig.take(), [cri(2, "stdout F E out"), cri(4, "stderr F E two")]);
    }

    #[test]
    fn a_containers_last_words_need_no_newline() {
        let mut rig = Rig::new("{}");
        rig.push(docker(1, "stdout", "bye"));
        rig.push(docker(1, "stderr", &"x".repeat(DOCKER_FRAGMENT_BYTES)));
        assert_eq!(rig.expire(SECOND), Some(60 * SECOND));
        assert_eq!(rig.take(), [cri(1, "stdout F bye")]);
        rig.expire(60 * SECOND);
        assert_eq!(rig.take().len(), 1);
    }

    #[test]
    fn times_with_an_offset_and_further_tags_are_read() {
        let line = Line::parse(b"2027-01-02T10:00:00.123456789+01:00 stderr P:x a b").unwrap();
        assert_eq!((line.time.len(), line.stream, line.partial, line.text), (35, Stream::Stderr, true, &b"a b"[..]));
        assert_eq!(Line::parse(b"2027-01-02T10:00:00Z stdout F").unwrap().text, b"");
    }

    #[test]
    fn lines_cut_anywhere_come_back_whole() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut rig = Rig::new("{}");
            let (mut open, mut expected) = ([String::new(), String::new()], Vec::new());
            for _ in 0..40 {
                let (stream, ends) = (random.usize(..2), random.bool());
                let name = ["stdout", "stderr"][stream];
                let text: String =
                    (0..random.usize(..6)).map(|_| random.choice([' ', 'F', 'é', '"', '\\', '{']).unwrap()).collect();
                rig.push(match seed % 2 {
                    0 => cri(0, &format!("{name} {} {text}", if ends { 'F' } else { 'P' })),
                    _ => docker(0, name, &format!("{text}{}", if ends { "\n" } else { "" })),
                });
                open[stream] += &text;
                if ends && !open[stream].is_empty() {
                    expected.push(cri(0, &format!("{name} F {}", std::mem::take(&mut open[stream]))));
                }
                if random.u8(..5) == 0 {
                    rig.restart();
                }
            }
            assert_eq!(rig.take(), expected, "seed {seed}");
        }
    }

    #[test]
    fn damaged_lines_ship_marked_and_memory_stays_bounded() {
        let samples = [
            cri(1, "stdout F whole é"),
            cri(1, "stderr P:x fragment"),
            docker(1, "stdout", "E json\n"),
            docker(1, "stderr", "é"),
        ];
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut rig = Rig::new(
                ["{max_record_size: 16}", "{max_record_size: 32, multiline: {start: ^E}, encoding: gbk}"]
                    [seed as usize % 2],
            );
            for _ in 0..50 {
                let mut line = random.choice(&samples).unwrap().clone().into_bytes();
                for _ in 0..random.usize(..3) {
                    let at = random.usize(..line.len());
                    match random.u8(..3) {
                        0 => line[at] = *random.choice(b" :PF\0\r\xff\"\\").unwrap(),
                        1 => line.insert(at, random.u8(11..)),
                        _ => line.truncate(at + 1),
                    }
                }
                rig.push(&line);
                assert!(rig.joiner.open_bytes() < 80, "seed {seed}");
            }
            for (span, flaw) in rig.text.records.iter() {
                let parsed = Line::parse(&rig.text.data[span.range()]);
                assert_eq!(parsed.is_none(), flaw == Some(Flaw::Other(NOT_A_LOG_LINE)), "seed {seed}");
                assert!(parsed.is_none_or(|line| !line.partial && !line.text.is_empty()), "seed {seed}");
            }
        }
    }
}
