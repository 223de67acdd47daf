//! The pixel and geometry code against OpenCV, Pillow and Clipper. `tests/data/make_opencv.py` made the cases.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::geometry::{Mask, Point, cover, grow, least_rectangle};
use crate::pixels::{
    Filter, Image, Quad, Size, pillow, resample, resize_bilinear, steps_between, warp_to_rectangle,
};

fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let all: serde_json::Value =
        serde_json::from_str(include_str!("../../../tests/data/opencv.json")).unwrap();
    serde_json::from_value(all[name].clone()).unwrap()
}

fn noise(size: Size) -> Image {
    let value = |index: u32| (index.wrapping_mul(index).wrapping_mul(2_654_435_761) >> 13) as u8;
    Image::new(size, (0..(size[0] * size[1] * 3) as u32).map(value).collect())
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum()
}

#[test]
fn bilinear_resizing_gives_the_same_bytes() {
    for (source, target, expected) in cases::<(Size, Size, u32)>("bilinear") {
        assert_eq!(
            checksum(resize_bilinear(&noise(source), target).pixels()),
            expected,
            "{source:?} to {target:?}"
        );
    }
}

#[test]
fn the_other_filters_give_the_same_floats() {
    use Filter::*;
    for (source, target, kind, expected) in cases::<(Size, Size, usize, Vec<f32>)>("filters") {
        let filter = [Nearest, Linear, Cubic, Area, Lanczos][kind];
        let resized = resample(&noise(source), target, steps_between(source, target), filter, |value| value);
        for (ours, theirs) in resized.pixels().iter().step_by(7).zip(expected) {
            assert!((ours - theirs).abs() < 0.01, "{filter:?} from {source:?}: {ours}, not {theirs}");
        }
    }
}

#[test]
fn pillows_resizing_gives_the_same_bytes() {
    use Filter::*;
    for (source, target, resized, thumbnail) in cases::<(Size, Size, [u32; 4], u32)>("pillow") {
        let ours = [Linear, Cubic, Area, Lanczos]
            .map(|filter| checksum(pillow::resize(&noise(source), target, filter).pixels()));
        assert_eq!(ours, resized, "{source:?} to {target:?}");
        assert_eq!(
            checksum(pillow::thumbnail(noise(source), target).pixels()),
            thumbnail,
            "{source:?} in {target:?}"
        );
    }
}

#[derive(Deserialize)]
struct BoxCase {
    points: Vec<Point>,
    rectangle: Quad,
    grown: Quad,
    size: Size,
    warped: u32,
    covered: u32,
}

#[test]
fn rectangles_are_fitted_to_the_same_bits_and_grown_alike() {
    for case in cases::<BoxCase>("boxes") {
        assert_eq!(least_rectangle(&case.points).unwrap().0, case.rectangle, "{:?}", case.points);
        // Clipper starts its outline elsewhere, which can change the last bit of corners that are then rounded.
        let (grown, _) = least_rectangle(&grow(&case.rectangle, 1.5)).unwrap();
        let mut pairs = grown.as_flattened().iter().zip(case.grown.as_flattened());
        assert!(pairs.all(|(ours, theirs)| (ours - theirs).abs() < 1e-4), "{grown:?}, not {:?}", case.grown);
    }
}

#[test]
fn warping_gives_the_same_bytes() {
    for case in cases::<BoxCase>("boxes") {
        let warped = warp_to_rectangle(&noise([100, 90]), &case.rectangle, case.size).unwrap();
        assert_eq!(checksum(warped.pixels()), case.warped, "{:?}", case.rectangle);
    }
}

#[test]
fn polygons_cover_the_same_pixels() {
    for case in cases::<BoxCase>("boxes") {
        let covered = cover(&case.points, [90, 70]);
        assert_eq!(checksum(bytemuck::cast_slice(&covered)), case.covered, "{:?}", case.points);
    }
}

#[test]
fn borders_have_the_same_corners_in_the_same_order() {
    for (threshold, dilates, count, expected) in cases::<(f32, bool, usize, u32)>("borders") {
        let (image, mut mask) = (noise([31, 23]), Mask::new([31, 23]));
        for y in 0..23 {
            mask.set_row(
                y,
                &Vec::from_iter(image.row(y).iter().step_by(3).map(|&value| value.into())),
                threshold,
            );
        }
        if dilates {
            mask.dilate();
        }
        let borders = mask.borders(1000);
        assert_eq!((borders.len(), checksum(bytemuck::cast_slice(&borders.concat()))), (count, expected));
    }
}
