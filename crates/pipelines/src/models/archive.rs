//! Unpacking a model's archive.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use umiak_ir::{Error, Result, ensure, error, interrupt};

const MAX_ENTRIES: usize = 100_000;
/// Weights hardly compress, so an archive that grows by more than this is no model.
const MAX_GROWTH: u64 = 100;
/// What any archive may unpack to. Graphs alone compress well.
const LEAST_BUDGET: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Archive {
    Tar,
    GzippedTar,
    Zip,
}

impl Archive {
    /// The kind of archive that the file is, if any.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let mut start = Vec::new();
        File::open(path)?.take(512).read_to_end(&mut start)?;
        Ok(match start[..] {
            [0x1f, 0x8b, ..] => Some(Self::GzippedTar),
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            _ => (start.get(257..262) == Some(b"ustar")).then_some(Self::Tar),
        })
    }

    /// Writes the regular files into `folder`. Links are left out.
    pub fn unpack(self, path: &Path, folder: &Path) -> Result<()> {
        let file = File::open(path)?;
        let budget = file.metadata()?.len().saturating_mul(MAX_GROWTH).max(LEAST_BUDGET);
        let (file, mut target) = (BufReader::new(file), Target { folder, entries: 0, budget });
        match self {
            Self::Tar => target.add_tar(file),
            // The reader holds a long name in memory, so the stream as a whole is bounded too.
            Self::GzippedTar => {
                target.add_tar(MultiGzDecoder::new(file).take(budget.saturating_add(1 << 20)))
            }
            Self::Zip => target.add_zip(file),
        }
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Model, "the archive is damaged or cut short ({cause})")
}

struct Target<'a> {
    folder: &'a Path,
    entries: usize,
    /// The bytes that may still be written.
    budget: u64,
}

impl Target<'_> {
    fn add_tar(&mut self, reader: impl Read) -> Result<()> {
        let mut archive = tar::Archive::new(reader);
        for entry in archive.entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            if entry.header().entry_type().is_file() {
                let name = entry.path().map_err(damaged)?.into_owned();
                self.add(&name, entry.size(), entry)?;
            }
        }
        // Gzip's checksum comes after the last entry.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
    }

    fn add_zip(&mut self, reader: impl Read + Seek) -> Result<()> {
        let mut archive = zip::ZipArchive::new(reader).map_err(damaged)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(damaged)?;
            // Some Windows tools write their own separator.
            let name = entry.name().replace('\\', "/");
            if entry.is_file() {
                self.add(Path::new(&name), entry.size(), entry)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, length: u64, contents: impl Read) -> Result<()> {
        interrupt::check()?;
        let stays_inside =
            name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, Model, "its entry `{}` points outside the archive", name.display());
        self.entries += 1;
        ensure!(self.entries <= MAX_ENTRIES, Model, "it has more entries than the limit of {MAX_ENTRIES}");
        ensure!(length <= self.budget, Model, "it unpacks to more than {MAX_GROWTH} times its size");
        self.budget -= length;
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.folder))?;
        // Reading past the end makes a zip entry check its checksum.
        let written = io::copy(&mut contents.take(length + 1), &mut File::create(path)?);
        let written =
            written.map_err(|cause| error!(Model, "`{}` cannot be unpacked ({cause})", name.display()))?;
        ensure!(written == length, Model, "the archive is cut short: `{}` is incomplete", name.display());
        Ok(())
    }
}
