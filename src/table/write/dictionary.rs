//! Dictionary pages for values that repeat or are mostly NULL, which is most columns of a log.
//!
//! The library's writer hashes every value, compares it with both bounds, and works as hard for a NULL. Here a value
//! that equals the one before it costs one comparison, a NULL one bit, and the bounds come from the dictionary.

use std::io::Write;

use anyhow::Result;
use arrow::array::BooleanBufferBuilder;
use parquet::basic::{Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::column::{ColumnChunk, DICTIONARY_BYTES, GZIP_LEVEL, Shape, codec};
use crate::table::cells::Piece;
use crate::table::{ColumnType, Compression};

const PAGE_VALUES: usize = 20_000;
const PAGE_ROWS: usize = 1 << 20;
/// Longer bounds must be cut short, which is left to the library.
const MAX_BOUND_BYTES: usize = 256;

#[derive(Default)]
struct Dictionary<'a> {
    numbers: hashbrown::HashMap<&'a [u8], u32>,
    is_text: bool,
    /// The values in the order of their numbers, text after its length.
    page: Vec<u8>,
    last: Option<(&'a [u8], u32)>,
}

impl<'a> Dictionary<'a> {
    #[inline]
    fn number(&mut self, value: &'a [u8]) -> u32 {
        if let Some((_, number)) = self.last.filter(|(last, _)| *last == value) {
            return number;
        }
        let next = self.numbers.len() as u32;
        let number = *self.numbers.entry(value).or_insert_with(|| {
            if self.is_text {
                self.page.extend_from_slice(&(value.len() as u32).to_le_bytes());
                self.page.extend_from_slice(value);
            } else {
                self.page.extend(value.as_chunks().0.iter().flat_map(|word| u64::from_ne_bytes(*word).to_le_bytes()));
            }
            next
        });
        self.last = Some((value, number));
        number
    }

    fn statistics(&self, kind: ColumnType, nulls: usize) -> Option<Statistics> {
        let (words, nulls) = (self.page.as_chunks().0.iter().copied(), Some(nulls as u64));
        Some(match kind {
            ColumnType::String => {
                let bounds = [self.numbers.keys().min()?, self.numbers.keys().max()?];
                let [min, max] = bounds.map(|bound| (bound.len() <= MAX_BOUND_BYTES).then(|| bound.to_vec().into()));
                Statistics::byte_array(Some(min?), Some(max?), None, nulls, false)
            }
            ColumnType::Double => {
                let numbers = words.map(f64::from_le_bytes);
                let (min, max) = (numbers.clone().reduce(f64::min)?, numbers.reduce(f64::max)?);
                // The format wants a bound of zero to take in both its signs.
                Statistics::double(Some(-(0.0 - min)), Some(max + 0.0), None, nulls, false)
            }
            _ => {
                let numbers = words.map(i64::from_le_bytes);
                Statistics::int64(Some(numbers.clone().min()?), numbers.max(), None, nulls, false)
            }
        })
    }
}

pub fn takes(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::String | ColumnType::Long | ColumnType::Timestamp | ColumnType::Double)
}

/// Encodes a column of a type that it [`takes`], unless its values turn out too many or too long.
pub fn encode(
    shape: Shape,
    descriptor: ColumnDescPtr,
    pieces: &[Piece],
    compression: Compression,
) -> Result<Option<ColumnChunk>> {
    let mut dictionary = Dictionary { is_text: shape.kind == ColumnType::String, ..Dictionary::default() };
    let (mut pages, mut present, mut numbers) = (Vec::new(), BooleanBufferBuilder::new(0), Vec::new());
    let (mut rows, mut values) = (0, 0);
    for (index, piece) in pieces.iter().enumerate() {
        let (first, cells) = (present.len(), piece.rows.slots.get(&shape.slot));
        let is_full = cells.is_some_and(|cells| cells.count_in(&piece.range) == piece.range.len());
        present.append_n(piece.range.len(), is_full);
        if let Some(cells) = cells {
            for (row, value) in cells.values_in(piece.range.clone()) {
                if !is_full {
                    present.set_bit(first + (row - piece.range.start) as usize, true);
                }
                numbers.push(dictionary.number(value));
            }
        }
        if dictionary.page.len() > DICTIONARY_BYTES {
            return Ok(None);
        }
        if numbers.len() >= PAGE_VALUES || present.len() >= PAGE_ROWS || index + 1 == pieces.len() {
            pages.push(data_page(shape, &present, &numbers, compression)?);
            (rows, values) = (rows + present.len(), values + numbers.len());
            present.truncate(0);
            numbers.clear();
        }
    }
    let Some(statistics) = dictionary.statistics(shape.kind, rows - values) else { return Ok(None) };

    let (buf, num_values) = (compress(&dictionary.page, compression)?.into(), dictionary.numbers.len() as u32);
    let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
    let mut sink = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut sink);
    let head = writer.write_page(CompressedPage::new(page, dictionary.page.len()))?;
    let page_counts = vec![
        PageEncodingStats { page_type: PageType::DICTIONARY_PAGE, encoding: Encoding::PLAIN, count: 1 },
        PageEncodingStats {
            page_type: PageType::DATA_PAGE,
            encoding: Encoding::RLE_DICTIONARY,
            count: pages.len() as i32,
        },
    ];
    let mut uncompressed = head.uncompressed_size;
    for page in pages {
        uncompressed += writer.write_page(page)?.uncompressed_size;
    }
    let bytes = sink.into_inner()?;
    let metadata = ColumnChunkMetaData::builder(descriptor)
        .set_compression(codec(compression))
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_page_encoding_stats(page_counts)
        .set_num_values(rows as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(uncompressed as i64)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(head.bytes_written as i64)
        .set_statistics(statistics);
    Ok(Some(ColumnChunk { metadata: metadata.build()?, bytes: bytes.into() }))
}

/// `present` has a bit for each row, and `numbers` an entry for each that is set.
fn data_page(
    shape: Shape,
    present: &BooleanBufferBuilder,
    numbers: &[u32],
    compression: Compression,
) -> Result<CompressedPage> {
    let mut page = Vec::new();
    if !shape.required {
        page.extend_from_slice(&[0; 4]);
        if numbers.len() == present.len() {
            write_header(present.len() << 1, &mut page);
            page.push(1);
        } else {
            write_header((present.as_slice().len() << 1) | 1, &mut page);
            page.extend_from_slice(present.as_slice());
        }
        let length = page.len() as u32 - 4;
        page[..4].copy_from_slice(&length.to_le_bytes());
    }
    let width = numbers.iter().fold(1, |bits, number| bits | number).ilog2() + 1;
    page.push(width as u8);
    write_run(numbers, width, &mut page);
    let data = Page::DataPage {
        buf: compress(&page, compression)?.into(),
        num_values: present.len() as u32,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    Ok(CompressedPage::new(data, page.len()))
}

/// Writes numbers of `width` bits as one run of Parquet's RLE and bit-packing hybrid. Shorter repeats are left to
/// the compression.
fn write_run(numbers: &[u32], width: u32, out: &mut Vec<u8>) {
    let Some(first) = numbers.first() else { return };
    if numbers.iter().all(|number| number == first) {
        write_header(numbers.len() << 1, out);
        return out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
    }
    let groups = numbers.len().div_ceil(8);
    write_header((groups << 1) | 1, out);
    let end = out.len() + groups * width as usize;
    let (mut pending, mut bits) = (0u64, 0);
    for number in numbers {
        pending |= u64::from(*number) << bits;
        bits += width;
        if bits >= 32 {
            out.extend_from_slice(&(pending as u32).to_le_bytes());
            (pending, bits) = (pending >> 32, bits - 32);
        }
    }
    out.extend_from_slice(&pending.to_le_bytes());
    out.resize(end, 0);
}

/// A run starts with its length and kind in ULEB-128.
fn write_header(mut header: usize, out: &mut Vec<u8>) {
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
}

fn compress(page: &[u8], compression: Compression) -> Result<Vec<u8>> {
    Ok(match compression {
        Compression::Zstd => zstd::bulk::compress(page, 1)?,
        Compression::Snappy => snap::raw::Encoder::new().compress_vec(page)?,
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
            encoder.write_all(page)?;
            encoder.finish()?
        }
        Compression::None => page.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Array;
    use arrow::datatypes::{Field, Schema};
    use parquet::arrow::ArrowSchemaConverter;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
    use parquet::file::writer::SerializedFileWriter;

    use super::*;
    use crate::table::cells::{Cells, Rows};

    const ROWS: u32 = 50_003;

    /// Asserts that the library reads back a value in every `step`th row before `until`, and gives the statistics.
    fn round_trip(kind: ColumnType, step: usize, until: u32, value: impl Fn(i64) -> Vec<u8>) -> Statistics {
        let mut cells = Cells::new(kind);
        (0..until).step_by(step).for_each(|row| cells.push_bytes(row, &value(i64::from(row) % 11 - 5)));
        let rows = Arc::new(Rows { len: ROWS, slots: [(0, cells.clone())].into() });
        let pieces = [0..3, 3..20_001, 20_001..45_000, 45_000..ROWS].map(|range| Piece { rows: rows.clone(), range });
        let schema = Schema::new(vec![Field::new("a", kind.to_arrow(), true)]);
        let schema = ArrowSchemaConverter::new().convert(&schema).unwrap();
        let shape = Shape { slot: 0, kind, required: false };
        let chunk = encode(shape, schema.column(0), &pieces, Compression::Zstd).unwrap().unwrap();

        let mut file = SerializedFileWriter::new(Vec::new(), schema.root_schema_ptr(), Arc::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        chunk.append_to(&mut group, schema.column(0)).unwrap();
        group.close().unwrap();
        let bytes = bytes::Bytes::from(file.into_inner().unwrap());
        let read = ParquetRecordBatchReader::try_new(bytes, ROWS as usize).unwrap().next().unwrap().unwrap();
        assert!(read.column(0).to_data() == cells.into_array(kind, ROWS as usize).unwrap().to_data());
        chunk.metadata.statistics().unwrap().clone()
    }

    #[test]
    fn full_and_sparse_columns_read_back_with_their_bounds() {
        for (step, until) in [(1, ROWS), (1, 20_001), (97, ROWS)] {
            let nulls = Some((ROWS as usize - (until as usize).div_ceil(step)) as u64);
            let longs = round_trip(ColumnType::Long, step, until, |n| n.to_ne_bytes().into());
            assert_eq!(longs, Statistics::int64(Some(-5), Some(5), None, nulls, false));
            let doubles = round_trip(ColumnType::Double, step, until, |n| (n.abs() as f64).to_ne_bytes().into());
            assert_eq!(doubles.min_bytes_opt().unwrap(), (-0.0f64).to_le_bytes());
            assert_eq!(doubles.max_bytes_opt().unwrap(), 5f64.to_le_bytes());
            let texts = round_trip(ColumnType::String, step, until, |n| n.to_string().into());
            assert_eq!(texts, Statistics::byte_array(Some("-1".into()), Some("5".into()), None, nulls, false));
        }
    }
}
