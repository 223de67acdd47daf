use std::thread;

use umiak_pipelines::{Image, MergeMode, PredictSettings, Prediction, Predictor};

use crate::toys::{Toys, page, plain};

fn classifier(steps: &str) -> String {
    format!(
        "PreProcess: {{transform_ops: [{steps}]}}\nPostProcess: {{Topk: {{topk: 3, label_list: [red, 7]}}}}"
    )
}

fn answer(toy: &str, steps: &str, image: &Image, settings: &PredictSettings) -> Prediction {
    let toys = Toys::new(0);
    Predictor::open(&toys, &toys.model(toy, steps)).unwrap().predict(image, settings).unwrap()
}

#[test]
fn a_classifier_sees_rgb_and_classes_without_a_name_get_their_number() {
    let steps =
        classifier("ResizeImage: {resize_short: 8}, CropImage: {size: 4}, NormalizeImage: {mean: 0, std: 1}");
    let classes = answer("means", &steps, &plain(30, 20, [51, 102, 255]), &PredictSettings::default());
    assert_eq!(classes.to_string(), "1.000  red\n0.400  7\n0.200  2\n");
}

#[test]
fn padding_is_normalised_only_if_it_comes_first() {
    let (pad, normalize) = ("Pad: {size: [4, 8], fill_value: 255}", "NormalizeImage: {mean: 0, std: 1}");
    let mean = |steps: String| {
        answer("means", &classifier(&steps), &plain(4, 4, [0; 3]), &Default::default()).to_string()
    };
    assert!(mean(format!("{pad}, {normalize}")).starts_with("0.500"));
    assert!(mean(format!("{normalize}, {pad}")).starts_with("127.500"));
}

#[test]
fn what_is_not_known_is_refused_by_name() {
    let toys = Toys::new(0);
    for (steps, cause) in [
        (classifier("WarpAffine: {}"), "inference.yml: the step `WarpAffine`: Umiak does not know it"),
        (classifier("ResizeImage: {size: [1, 2, 3]}"), "the step `ResizeImage`: `size` is not one or two"),
        (classifier("NormalizeImage: {std: 0}"), "it divides by zero"),
        ("PreProcess: {transform_ops: []}\nPostProcess: {name: SARLabelDecode}".into(), "`SARLabelDecode`"),
        ("version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        ("Preprocess: []".into(), "export it with its post-processing"),
    ] {
        let refusal = Predictor::open(&toys, &toys.model("means", &steps)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn an_image_that_overflows_fp16_does_not_change_the_answers_of_its_batch() {
    let mut toys = Toys::new(1);
    toys.fp16 = true;
    let predictor =
        Predictor::open(&toys, &toys.model("amplifier", &classifier("ResizeImage: {size: 64}"))).unwrap();
    let predict =
        |level| predictor.predict(&plain(8, 8, [level; 3]), &PredictSettings::default()).unwrap().to_string();
    let levels = [101, 255, 103, 107, 255, 109];
    let alone = levels.map(predict);
    // FP32 would give 33663.3 for the first.
    assert!(alone[0].starts_with("33664.000") && alone[1].starts_with("84991.5"), "{alone:?}");
    let together = thread::scope(|scope| {
        levels.map(|level| scope.spawn(move || predict(level))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(alone, together);
}

#[test]
fn layout_boxes_are_filtered_clipped_suppressed_and_merged() {
    let scores = |change: fn(&mut PredictSettings)| {
        let mut settings = PredictSettings::default();
        change(&mut settings);
        let steps = "Preprocess: []\nlabel_list: [image, text, formula]";
        let Prediction::Boxes(boxes) = answer("boxes", steps, &plain(100, 80, [0; 3]), &settings) else {
            panic!()
        };
        assert!(boxes.iter().all(|found| found.coordinate[2] <= 100.0 && found.coordinate[3] <= 80.0));
        Vec::from_iter(boxes.iter().map(|found| found.score))
    };
    assert_eq!(scores(|_| ()), [0.9, 0.8, 0.7, 0.6]);
    assert_eq!(scores(|settings| settings.threshold = Some(0.92)), [0.95]);
    assert_eq!(scores(|settings| settings.layout_nms = Some(true)), [0.9, 0.7, 0.6]);
    // Each of the two similar boxes lies inside the other, and a formula inside neither.
    assert_eq!(scores(|settings| settings.layout_merge = Some(MergeMode::Large)), [0.7, 0.6]);
}

#[test]
fn segments_lose_their_padding_and_get_the_size_of_the_image() {
    let steps =
        "Deploy: {transforms: [{type: ResizeByLong, long_size: 16}, {type: Padding, target_size: [16, 16]}]}";
    let image = page(32, 16, &[(0, 0, "b红")]);
    let prediction = answer("identity", steps, &image, &PredictSettings::default());
    assert_eq!(prediction.draw(&image).width(), 32);
    let Prediction::Segments(labels) = prediction else { panic!() };
    assert_eq!(labels.classes, [[2; 16], [0; 16]].concat().repeat(16));
}
