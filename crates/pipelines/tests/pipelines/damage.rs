//! Seeded damage to files of every kind that is parsed. It may be refused, but must not panic.

use fastrand::Rng;
use umiak_pipelines::{Document, Limits, PredictSettings, Predictor};

use crate::toys::{DETECTOR, RECOGNIZER, Toys, page};

#[test]
fn damaged_images_are_decoded_or_refused() {
    let (image, mut rng) = (page(48, 32, &[(8, 8, "bg")]), Rng::with_seed(0));
    let limits = Limits { pixels: 10_000, ..Limits::default() };
    for file in [image.to_jpeg().unwrap(), image.to_png().unwrap()] {
        let decode = |bytes: Vec<u8>| Document::from_bytes(bytes, &limits)?.decode(0);
        assert_eq!(decode(file.clone()).unwrap().width(), 48);
        assert!(decode(file[..file.len() * 9 / 10].to_vec()).is_err(), "a file that is cut short");
        for _ in 0..300 {
            let mut damaged = file.clone();
            damaged[rng.usize(..file.len())] = rng.u8(..);
            if let Ok(image) = decode(damaged) {
                assert!(image.width() * image.height() <= limits.pixels);
            }
        }
    }
}

#[test]
fn files_of_steps_with_other_values_work_or_are_refused() {
    const STEPS: &str = "Preprocess: [{type: Resize, target_size: [8, 12], keep_ratio: true, interp: 2}, \
        {type: Pad, size: [16, 16]}, {type: NormalizeImage, mean: [0, 0, 0], std: 1}, {type: PadStride, stride: 8}]\n\
        draw_threshold: 0.5\nlayout_unclip_ratio: 1.5";
    const VALUES: [&str; 12] =
        ["0", "-1", "1", "3", "0.5", "1e30", ".nan", "null", "x", "[]", "[1, 2]", "1000000"];
    let (toys, image, mut rng) = (Toys::new(0), page(48, 32, &[(8, 8, "bg")]), Rng::with_seed(0));
    let mut answered = 0;
    for _ in 0..150 {
        let (toy, steps) =
            [("boxes", STEPS), ("detector", DETECTOR), ("recognizer", RECOGNIZER)][rng.usize(..3)];
        let steps = steps.replace("DetResizeForTest: null", "DetResizeForTest: {limit_side_len: 32}");
        let digits: Vec<_> = steps.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at).collect();
        let at = digits[rng.usize(..digits.len())];
        let damaged =
            [&steps[..at], VALUES[rng.usize(..VALUES.len() - usize::from(toy == "boxes"))], &steps[at + 1..]]
                .concat();
        let predictor = Predictor::open(&toys, &toys.model(toy, &damaged));
        answered += usize::from(
            predictor.and_then(|predictor| predictor.predict(&image, &PredictSettings::default())).is_ok(),
        );
    }
    assert!((20..130).contains(&answered), "{answered}");
}
