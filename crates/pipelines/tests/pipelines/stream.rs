use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;
use umiak_ir::{bail, error};
use umiak_pipelines::{Image, Limits, for_each_page};

use crate::toys::plain;

/// Image `n` is `n` pixels wide.
fn folder(count: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for width in 1..=count {
        fs::write(folder.path().join(format!("{width:03}.PNG")), plain(width, 1, [0; 3]).to_png().unwrap())
            .unwrap();
    }
    folder
}

#[test]
fn answers_and_errors_come_in_order() {
    let folder = folder(9);
    fs::write(folder.path().join("004.PNG"), "damaged").unwrap();
    fs::write(folder.path().join("._001.PNG"), "hidden").unwrap();
    fs::write(folder.path().join("notes.txt"), "no image").unwrap();
    let work =
        |image: &Image| if image.width() == 7 { Err(error!(Input, "seven")) } else { Ok(image.width()) };
    let mut seen = Vec::new();
    let note = |result: umiak_ir::Result<(_, usize)>| {
        seen.push(result.map_or_else(
            |error| error.to_string().rsplit(['/', '\\']).next().unwrap()[..9].into(),
            |(_, width)| width.to_string(),
        ));
        Ok(())
    };
    for_each_page(&[folder.path()], &Limits::default(), 3, work, note).unwrap();
    assert_eq!(seen, ["1", "2", "3", "004.PNG: ", "5", "6", "007.PNG: ", "8", "9"]);
}

#[test]
fn work_stays_near_its_reader_and_ends_with_it() {
    let (folder, begun, mut delivered) = (folder(100), AtomicUsize::new(0), 0);
    let work = |_: &Image| Ok(begun.fetch_add(1, Ordering::Relaxed));
    let outcome = for_each_page(&[folder.path()], &Limits::default(), 2, work, |_| {
        delivered += 1;
        assert!(begun.load(Ordering::Relaxed) < delivered + 4);
        if delivered == 20 { bail!(Io, "the disk is full") } else { Ok(()) }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the disk is full");
    assert!(begun.into_inner() < 24);
}
