//! TIFF files, of any number of pages.

use std::io::Cursor;

use tiff::decoder::{ChunkType, Decoder, DecodingResult, Limits};
use tiff::tags::{ByteOrder, Tag};
use tiff::{ColorType, TiffError};
use umiak_ir::{Error, Result, bail, ensure, error};

use super::{alpha, fax};
use crate::pixels::{Image, Size};

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

const BLACK_IS_ZERO: u16 = 1;
const PALETTE: u16 = 3;
const SEPARATE_PLANES: u16 = 2;

fn failed(cause: TiffError) -> Error {
    match cause {
        TiffError::UnsupportedError(kind) => {
            error!(Input, "the TIFF is of a kind that cannot be read ({kind})")
        }
        _ => error!(Input, "the TIFF is damaged or cut short ({cause})"),
    }
}

pub(super) fn is_tiff(bytes: &[u8]) -> bool {
    matches!(bytes, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

fn open(bytes: &[u8], page: usize) -> Result<Reader<'_>> {
    let mut limits = Limits::default();
    // The number of pixels is checked before a page is decoded, and so is the size of a pixel.
    limits.decoding_buffer_size = isize::MAX as usize;
    let mut reader = Decoder::new(Cursor::new(bytes)).map_err(failed)?.with_limits(limits);
    reader.seek_to_image(page).map_err(failed)?;
    Ok(reader)
}

fn number(reader: &mut Reader, tag: Tag) -> Option<u16> {
    reader.find_tag_unsigned(tag).ok().flatten()
}

fn stored_size(reader: &mut Reader) -> Result<Size> {
    let (width, height) = reader.dimensions().map_err(failed)?;
    Ok([width as usize, height as usize])
}

/// The sizes of the pages, up to one more than `most_pages`.
pub(super) fn sizes(bytes: &[u8], most_pages: usize) -> Result<Vec<Size>> {
    let (mut reader, mut sizes) = (open(bytes, 0)?, Vec::new());
    loop {
        let [width, height] = stored_size(&mut reader)?;
        let is_turned = matches!(number(&mut reader, Tag::Orientation), Some(5..=8));
        sizes.push(if is_turned { [height, width] } else { [width, height] });
        if !reader.more_images() || sizes.len() > most_pages {
            return Ok(sizes);
        }
        reader.next_image().map_err(failed)?;
    }
}

pub(super) fn decode(bytes: &[u8], page: usize) -> Result<Image> {
    let mut reader = open(bytes, page)?;
    let size = stored_size(&mut reader)?;
    let samples = if number(&mut reader, Tag::PhotometricInterpretation) == Some(PALETTE) {
        palette_colours(bytes, page, &mut reader)?
    } else if let Some(compression @ fax::HUFFMAN..=fax::GROUP_4) = number(&mut reader, Tag::Compression) {
        fax_levels(bytes, compression, &mut reader)?
    } else {
        colours(&mut reader)?
    };
    let orientation = number(&mut reader, Tag::Orientation).and_then(|value| u8::try_from(value).ok());
    Ok(alpha::to_image(size, samples)?.upright(orientation.unwrap_or(1)))
}

/// The library knows neither Group 3 nor the order of bits that fax machines use.
fn fax_levels(bytes: &[u8], compression: u16, reader: &mut Reader) -> Result<Vec<u8>> {
    const GROUP_3_OPTIONS: u16 = 292;
    ensure!(reader.get_chunk_type() == ChunkType::Strip, Input, "a TIFF of fax tiles cannot be read");
    let coding = fax::Coding {
        compression,
        is_two_dimensional: number(reader, Tag::from_u16_exhaustive(GROUP_3_OPTIONS))
            .is_some_and(|flags| flags & 1 == 1),
        has_lowest_bit_first: number(reader, Tag::FillOrder) == Some(2),
        is_inverted: number(reader, Tag::PhotometricInterpretation) == Some(BLACK_IS_ZERO),
    };
    let [width, height] = stored_size(reader)?;
    let strip_rows = (reader.chunk_dimensions().1 as usize).clamp(1, height);
    let starts = reader.get_tag_u64_vec(Tag::StripOffsets).map_err(failed)?;
    let lengths = reader.get_tag_u64_vec(Tag::StripByteCounts).map_err(failed)?;
    let mut levels = vec![0; width * height];
    for (index, rows) in levels.chunks_mut(strip_rows * width).enumerate() {
        let strip = || bytes.get(*starts.get(index)? as usize..)?.get(..*lengths.get(index)? as usize);
        coding.decode(strip().ok_or_else(|| error!(Input, "the TIFF is cut short"))?, width, rows)?;
    }
    Ok(levels)
}

/// Grey or RGB samples, with alpha if there is any.
fn colours(reader: &mut Reader) -> Result<Vec<u8>> {
    let colour = reader.colortype().map_err(failed)?;
    Ok(match colour {
        ColorType::Gray(bits @ (1 | 2 | 4)) => {
            samples(reader)?.iter().map(|level| level * (255 / ((1 << bits) - 1))).collect()
        }
        ColorType::Gray(8 | 16)
        | ColorType::RGB(8 | 16)
        | ColorType::RGBA(8 | 16)
        | ColorType::Multiband { bit_depth: 8 | 16, num_samples: 2 } => samples(reader)?,
        ColorType::CMYK(8 | 16) => samples(reader)?.as_chunks().0.iter().flat_map(from_inks).collect(),
        ColorType::YCbCr(8) => samples(reader)?.as_chunks().0.iter().flat_map(from_chroma).collect(),
        _ => bail!(Input, "the TIFF's colours, {colour:?}, are of a kind that cannot be read"),
    })
}

/// One byte for each sample, pixel after pixel.
fn samples(reader: &mut Reader) -> Result<Vec<u8>> {
    let ([width, height], bits) = (stored_size(reader)?, reader.colortype().map_err(failed)?.bit_depth());
    let channels = number(reader, Tag::SamplesPerPixel).unwrap_or(1);
    ensure!(channels <= 8 && bits <= 16, Input, "the TIFF has {channels} samples of {bits} bits in a pixel");
    let mut decoded = DecodingResult::U8(Vec::new());
    reader.read_image_to_buffer(&mut decoded).map_err(failed)?;
    let samples: Vec<u8> = match decoded {
        DecodingResult::U8(packed) if bits < 8 => {
            let bits = usize::from(bits);
            let sample = |row: &[u8], x: usize| row[x * bits / 8] << (x * bits % 8) >> (8 - bits);
            let rows = packed.chunks_exact((width * bits).div_ceil(8));
            rows.flat_map(|row| (0..width).map(move |x| sample(row, x))).collect()
        }
        DecodingResult::U8(samples) => samples,
        DecodingResult::U16(samples) => samples.iter().map(|sample| (sample >> 8) as u8).collect(),
        _ => bail!(Input, "the TIFF's samples are not unsigned integers"),
    };
    if number(reader, Tag::PlanarConfiguration) != Some(SEPARATE_PLANES) {
        return Ok(samples);
    }
    let plane = width * height;
    Ok((0..plane).flat_map(|pixel| samples[pixel..].iter().step_by(plane).copied()).collect())
}

fn from_inks(&[cyan, magenta, yellow, black]: &[u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| (u32::from(255 - ink) * u32::from(255 - black) / 255) as u8)
}

fn from_chroma(&[luma, blue, red]: &[u8; 3]) -> [u8; 3] {
    let (blue, red) = (f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [1.402 * red, -0.344136 * blue - 0.714136 * red, 1.772 * blue]
        .map(|shift| (f32::from(luma) + shift + 0.5) as u8)
}

/// The library refuses palettes, so the indices are read from a copy in which the page is marked as grey.
fn palette_colours(bytes: &[u8], page: usize, reader: &mut Reader) -> Result<Vec<u8>> {
    let palette = reader.get_tag_u16_vec(Tag::ColorMap).map_err(failed)?;
    let encode =
        if reader.byte_order() == ByteOrder::BigEndian { u16::to_be_bytes } else { u16::to_le_bytes };
    // The directory's count, one entry, and the start of an entry's value, in BigTIFF and in TIFF.
    let (count_bytes, entry_bytes, value_at) =
        if bytes[2..4].contains(&43) { (8, 20, 12) } else { (2, 12, 8) };
    let directory = reader.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
    let mut copy = bytes.to_vec();
    let mut entries =
        copy.get_mut(directory + count_bytes..).unwrap_or_default().chunks_exact_mut(entry_bytes);
    if let Some(entry) = entries.find(|entry| entry[..2] == encode(Tag::PhotometricInterpretation.to_u16())) {
        entry[value_at..][..2].copy_from_slice(&encode(BLACK_IS_ZERO));
    }
    let colour = |index: u8| {
        let at = |channel: usize| palette.get(channel * (palette.len() / 3) + usize::from(index));
        [0, 1, 2].map(|channel| at(channel).map_or(0, |level| (level >> 8) as u8))
    };
    Ok(samples(&mut open(&copy, page)?)?.into_iter().flat_map(colour).collect())
}
