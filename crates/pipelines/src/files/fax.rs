//! The black and white pages of a TIFF that scanners and fax machines compress by CCITT's codes.

use hayro_ccitt::{DecodeSettings, Decoder, EncodingMode};
use umiak_ir::{Result, ensure, error};

/// How the strips of a page are coded.
pub(super) struct Coding {
    pub compression: u16,
    pub is_two_dimensional: bool,
    pub has_lowest_bit_first: bool,
    pub is_inverted: bool,
}

pub(super) const HUFFMAN: u16 = 2;
pub(super) const GROUP_4: u16 = 4;

struct Rows<'a> {
    rows: std::slice::ChunksExactMut<'a, u8>,
    ink: u8,
}

impl Decoder for Rows<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.rows.next() else { return };
        row.fill(!self.ink);
        for run in changes.chunks(2) {
            let end = run.get(1).map_or(row.len(), |&end| row.len().min(end as usize));
            row[end.min(run[0] as usize)..end].fill(self.ink);
        }
    }
}

impl Coding {
    /// Fills whole rows of `width` grey levels from one strip.
    pub fn decode(&self, strip: &[u8], width: usize, levels: &mut [u8]) -> Result<()> {
        let settings = DecodeSettings {
            columns: width as u32,
            rows: (levels.len() / width) as u32,
            end_of_block: false,
            end_of_line: false,
            rows_are_byte_aligned: self.compression == HUFFMAN,
            encoding: match self.compression {
                GROUP_4 => EncodingMode::Group4,
                _ if self.is_two_dimensional => EncodingMode::Group3_2D,
                _ => EncodingMode::Group3_1D,
            },
            strict: false,
            cancel: None,
        };
        let in_order = |&byte: &u8| if self.has_lowest_bit_first { byte.reverse_bits() } else { byte };
        let mut rows =
            Rows { rows: levels.chunks_exact_mut(width), ink: if self.is_inverted { 255 } else { 0 } };
        hayro_ccitt::decode(&Vec::from_iter(strip.iter().map(in_order)), &mut rows, &settings)
            .map_err(|cause| error!(Input, "the TIFF is damaged or cut short ({cause})"))?;
        ensure!(rows.rows.len() == 0, Input, "the TIFF is cut short");
        Ok(())
    }
}
