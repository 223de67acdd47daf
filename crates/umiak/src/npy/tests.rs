use std::path::PathBuf;

use tempfile::TempDir;
use zip::CompressionMethod::{Deflated, Stored};
use zip::write::SimpleFileOptions;

use super::*;

fn file_of_version(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

fn file(descriptor: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    file_of_version(
        1,
        &format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': {shape}, }}"),
        data,
    )
}

fn bytes(values: &[u8]) -> Tensor {
    Tensor::new(&[values.len()], values).unwrap()
}

fn archive(method: zip::CompressionMethod, entries: &[(&str, Vec<u8>)]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("feed.npz");
    let mut writer = zip::ZipWriter::new(File::create(&path).unwrap());
    for (name, contents) in entries {
        writer
            .start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method))
            .unwrap();
        writer.write_all(contents).unwrap();
    }
    writer.finish().unwrap();
    (folder, path)
}

#[test]
fn written_files_read_back() {
    for shape in [&[][..], &[0, 3], &[5], &[2, 1, 3]] {
        let values: Vec<i64> = (0..shape.iter().product::<usize>() as i64).collect();
        let (tensor, mut contents) = (Tensor::new(shape, &values).unwrap(), Vec::new());
        write(&mut contents, &tensor).unwrap();
        assert_eq!(read_array(&contents[..]).unwrap(), tensor);
    }
}

#[test]
fn fortran_order_and_big_endian_are_undone_in_every_version_and_key_order() {
    let data: Vec<u8> = [1, 4, 2, 5, 3, 6].iter().flat_map(|x: &i32| x.to_be_bytes()).collect();
    for (version, header) in [
        (1, "{'descr': '>i4', 'fortran_order': True, 'shape': (2L, 3L), }"),
        (2, "{'shape': (2, 3), 'fortran_order': True, 'descr': '>i4'}\n"),
        (3, r#"{"descr": ">i4", "shape": (2, 3), "fortran_order": True}"#),
    ] {
        let tensor = read_array(&file_of_version(version, header, &data)[..]).unwrap();
        assert_eq!(tensor, Tensor::new(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap());
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    assert_eq!(read_array(&file("|b1", "(3,)", &[0, 1, 255])[..]).unwrap().bytes(), [0, 1, 1]);
}

#[test]
fn bad_files_name_their_fault() {
    for (contents, fault) in [
        (b"\x89PNG\r\n\x1a\n".to_vec(), "not a .npy file"),
        (Vec::new(), "not a .npy file"),
        (file("<f4", "(1000000000000,)", &[0; 4]), "cut short"),
        (file("<f4", "(4294967296, 4294967296)", &[]), "impossibly large"),
        (file("<f4", "(-1,)", &[]), "damaged"),
        (file("<f4", &format!("({})", "1,".repeat(17)), &[0; 4]), "rank 17"),
        (file("|O", "(1,)", &[0; 8]), "element type |O"),
        (file_of_version(1, "{'descr': '|u1', 'fortran_order': Tru, 'shape': ()}", &[0]), "damaged"),
        (file_of_version(2, &" ".repeat(1 << 17), &[]), "damaged"),
        (file_of_version(4, "{}", &[]), "version 4"),
    ] {
        let message = read_array(&contents[..]).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
}

#[test]
fn archives_are_read_by_name_or_else_in_order() {
    let names = ["图像".to_owned(), "mask".to_owned()];
    let expected = vec![(names[0].clone(), bytes(&[7, 9])), (names[1].clone(), bytes(&[1]))];
    for (method, [first, second]) in [(Deflated, ["图像", "mask"]), (Stored, ["arr_0", "arr_1"])] {
        let entries = [(first, file("|u1", "(2,)", &[7, 9])), (second, file("|u1", "(1,)", &[1]))];
        let (_folder, path) = archive(method, &entries);
        assert_eq!(read_feed(&path, &names).unwrap(), expected);
    }
}

#[test]
fn one_array_is_read_whatever_the_others_hold() {
    let entries = [("notes", file("|O", "()", &[])), ("x", file("|u1", "(1,)", &[5]))];
    let (_folder, path) = archive(Stored, &entries);
    assert_eq!(read_named(&path, "x").unwrap(), bytes(&[5]));
    assert!(read_named(&path, "y").unwrap_err().to_string().ends_with("no array `y`, only: notes, x"));
}

#[test]
fn no_damage_to_an_archive_changes_an_array() {
    let values: Vec<u8> = (0..40).collect();
    for method in [Stored, Deflated] {
        let (_folder, path) = archive(method, &[("x", file("|u1", "(40,)", &values))]);
        let whole = std::fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let flipped = [&whole[..position], &[whole[position] ^ 4], &whole[position + 1..]].concat();
            for contents in [&flipped, &whole[..position]] {
                std::fs::write(&path, contents).unwrap();
                assert!(
                    read_named(&path, "x").ok().is_none_or(|tensor| tensor == bytes(&values)),
                    "{position}"
                );
            }
        }
    }
}

#[test]
fn an_archive_that_claims_to_be_huge_is_refused_unread() {
    let (_folder, path) = archive(Deflated, &[("x", Vec::new()), ("y", Vec::new())]);
    let mut contents = std::fs::read(&path).unwrap();
    let records: Vec<_> =
        (0..contents.len()).filter(|&at| contents[at..].starts_with(b"PK\x01\x02")).collect();
    for record in records {
        // The unpacked size, in the archive's directory.
        contents[record + 24..record + 28].copy_from_slice(&(3u32 << 30).to_le_bytes());
    }
    std::fs::write(&path, contents).unwrap();
    assert!(read_named(&path, "x").unwrap_err().to_string().contains("unpacks to 6442450944 bytes"));
}
