//! The plan as a flat list of calls to the network API. The bridge in `native/layers.h` makes exactly
//! these calls, `--print-layers` shows them, and the engine cache hashes them.

use std::fmt::Debug;

use rustc_hash::FxHashSet;
use umiak_ir::{Origin, Tensor, Unary};

use super::{Body, Convolution, Indexing, Kind, Layer, Plan, Sliding, TensorId};

pub struct Call<'a> {
    pub kind: &'static str,
    /// Unique in the network.
    pub name: String,
    #[cfg_attr(not(feature = "tensorrt"), allow(dead_code, reason = "only the builder reads it"))]
    pub origin: &'a Origin,
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    pub attributes: Attributes<'a>,
    /// How many loops and branches enclose it.
    pub depth: usize,
}

pub type Attributes<'a> = Vec<(&'static str, Attribute<'a>)>;

pub enum Attribute<'a> {
    Integers(Vec<i64>),
    Number(f32),
    /// An enumerator, spelled as in TensorRT without its `k`, or a type.
    Name(String),
    Weights(&'a Tensor),
}

/// TensorRT takes names of up to 4,096 bytes; this leaves room for a suffix and four-byte characters.
const MAX_NAME_CHARACTERS: usize = 1000;

impl Plan {
    pub(crate) fn calls(&self) -> Vec<Call<'_>> {
        let mut flat = Flat::default();
        self.layers.iter().for_each(|layer| flat.layer(layer));
        flat.calls
    }
}

#[derive(Default)]
struct Flat<'a> {
    calls: Vec<Call<'a>>,
    names: FxHashSet<String>,
    depth: usize,
}

impl<'a> Flat<'a> {
    fn push(
        &mut self,
        layer: &'a Layer,
        (kind, attributes): (&'static str, Attributes<'a>),
        inputs: impl IntoIterator<Item = impl Into<Option<TensorId>>>,
        outputs: &[TensorId],
    ) {
        let origin = &*layer.origin;
        let printable = origin.output.chars().filter(|character| !character.is_control());
        let mut name: String = printable.take(MAX_NAME_CHARACTERS).collect();
        // The plain name is kept for a layer that computes something.
        let suffix = format!("/{kind}_{}", self.calls.len());
        if name.is_empty() || kind == "Constant" {
            name += &suffix;
        }
        while !self.names.insert(name.clone()) {
            name += &suffix;
        }
        let inputs = inputs.into_iter().map(Into::into).collect();
        self.calls.push(Call {
            kind,
            name,
            origin,
            inputs,
            outputs: outputs.to_vec(),
            attributes,
            depth: self.depth,
        });
    }

    fn layer(&mut self, layer: &'a Layer) {
        match &layer.kind {
            Kind::If(branches) => self.conditional(layer, branches),
            Kind::Loop { counted, body } => self.repetition(layer, *counted, body),
            kind => self.push(layer, describe(kind), layer.inputs.iter().copied(), &layer.outputs),
        }
    }

    fn body(&mut self, body: &'a Body) {
        self.depth += 1;
        body.layers.iter().for_each(|layer| self.layer(layer));
        self.depth -= 1;
    }

    fn conditional(&mut self, layer: &'a Layer, [then, otherwise]: &'a [Body; 2]) {
        let boundary = |kind| (kind, vec![("conditional", integer(layer.outputs[0].0))]);
        self.push(layer, boundary("Condition"), [layer.inputs[0]], &[]);
        for (&outer, &inner) in layer.inputs[1..].iter().zip(&then.params) {
            self.push(layer, boundary("ConditionalInput"), [outer], &[inner]);
        }
        self.body(then);
        self.body(otherwise);
        for ((&a, &b), &output) in then.results.iter().zip(&otherwise.results).zip(&layer.outputs) {
            self.push(layer, boundary("ConditionalOutput"), [a, b], &[output]);
        }
    }

    fn repetition(&mut self, layer: &'a Layer, counted: bool, body: &'a Body) {
        let boundary = |kind| (kind, vec![("loop", integer(layer.outputs[0].0))]);
        let length = layer.inputs[0];
        for (&initial, &recurrence) in layer.inputs[1..].iter().zip(&body.params) {
            self.push(layer, boundary("Recurrence"), [initial], &[recurrence]);
        }
        let mut limit = boundary("TripLimit");
        limit.1.push(("counted", integer(counted)));
        self.push(layer, limit, [if counted { length } else { Some(body.params[0]) }], &[]);
        self.body(body);
        for (position, (&result, &output)) in body.results.iter().zip(&layer.outputs).enumerate() {
            match body.params.get(position) {
                Some(&recurrence) => {
                    self.push(layer, ("NextValue", Vec::new()), [recurrence, result], &[]);
                    self.push(layer, boundary("LoopOutput"), [recurrence], &[output]);
                }
                None => self.push(layer, boundary("LoopOutput"), [Some(result), length], &[output]),
            }
        }
    }
}

fn integer(value: impl Into<usize>) -> Attribute<'static> {
    integers(&[value.into()])
}

fn integers(values: &[usize]) -> Attribute<'static> {
    Attribute::Integers(values.iter().map(|&value| value as i64).collect())
}

/// `FloorDiv` becomes `FLOOR_DIV`.
fn enumerator(value: impl Debug) -> Attribute<'static> {
    let mut name = String::new();
    for character in format!("{value:?}").chars() {
        if character.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(character.to_ascii_uppercase());
    }
    Attribute::Name(name)
}

fn name(text: &str) -> Attribute<'static> {
    Attribute::Name(text.into())
}

fn describe(kind: &Kind) -> (&'static str, Attributes<'_>) {
    use Attribute::{Number, Weights};
    let along = |axis: &Option<usize>| Vec::from_iter(axis.map(|axis| ("axis", integer(axis))));
    match kind {
        Kind::Activation { kind, alpha, beta } => (
            "Activation",
            vec![("type", enumerator(kind)), ("alpha", Number(*alpha)), ("beta", Number(*beta))],
        ),
        Kind::Attention => ("Attention", Vec::new()),
        Kind::Cast(to) => ("Cast", vec![("to", name(to.name()))]),
        Kind::Concatenation { axis } => ("Concatenation", vec![("axis", integer(*axis))]),
        Kind::Constant(tensor) => {
            ("Constant", vec![("shape", integers(tensor.shape())), ("weights", Weights(tensor))])
        }
        Kind::Convolution(settings) => ("Convolution", convolution(settings)),
        Kind::Cumulative { exclusive, reverse } => {
            ("Cumulative", vec![("exclusive", integer(*exclusive)), ("reverse", integer(*reverse))])
        }
        Kind::Deconvolution(settings) => ("Deconvolution", convolution(settings)),
        Kind::Dequantize { axis, to } => {
            ("Dequantize", along(axis).into_iter().chain([("to", name(to.name()))]).collect())
        }
        Kind::ElementWise(operation) => ("ElementWise", vec![("operation", enumerator(operation))]),
        Kind::Fill { operation, to } => {
            ("Fill", vec![("operation", enumerator(operation)), ("to", name(to.name()))])
        }
        Kind::Gather(mode) => ("Gather", indexing(*mode)),
        Kind::GridSample { interpolation, mode, align_corners } => {
            let corners = ("align_corners", integer(*align_corners));
            (
                "GridSample",
                vec![("interpolation", enumerator(interpolation)), ("mode", enumerator(mode)), corners],
            )
        }
        Kind::Identity => ("Identity", Vec::new()),
        Kind::MatrixMultiply => ("MatrixMultiply", Vec::new()),
        Kind::Normalization { axes, groups, epsilon } => (
            "Normalization",
            vec![("axes", integers(axes)), ("groups", integer(*groups)), ("epsilon", Number(*epsilon))],
        ),
        Kind::OneHot => ("OneHot", Vec::new()),
        Kind::ParametricReLU => ("ParametricReLU", Vec::new()),
        Kind::Pooling { kind, window, exclude_padding } => {
            let own = [("type", enumerator(kind)), ("exclude_padding", integer(*exclude_padding))];
            ("Pooling", own.into_iter().chain(sliding(window)).collect())
        }
        Kind::Quantize { axis } => ("Quantize", along(axis)),
        Kind::Reduce { operation, axes, keep } => (
            "Reduce",
            vec![("operation", enumerator(operation)), ("axes", integers(axes)), ("keep", integer(*keep))],
        ),
        Kind::Resize(settings) => {
            let attributes = vec![
                ("mode", enumerator(settings.mode)),
                ("coordinates", enumerator(settings.coordinates)),
                ("rounding", enumerator(settings.rounding)),
                ("single_pixel", enumerator(settings.single_pixel)),
            ];
            ("Resize", attributes)
        }
        Kind::Scale { axis, scale, shift } => {
            ("Scale", vec![("axis", integer(*axis)), ("scale", Weights(scale)), ("shift", Weights(shift))])
        }
        Kind::Scatter(mode) => ("Scatter", indexing(*mode)),
        Kind::Select => ("Select", Vec::new()),
        Kind::Shape => ("Shape", Vec::new()),
        Kind::Shuffle { transpose: Some(order), .. } => ("Shuffle", vec![("transpose", integers(order))]),
        Kind::Shuffle { zero_is_placeholder, .. } => {
            ("Shuffle", vec![("zero_is_placeholder", integer(*zero_is_placeholder))])
        }
        Kind::Slice(mode) => ("Slice", vec![("mode", enumerator(mode))]),
        Kind::SoftMax { axis } => ("SoftMax", vec![("axis", integer(*axis))]),
        Kind::Squeeze => ("Squeeze", Vec::new()),
        Kind::TopK { largest, axis } => {
            ("TopK", vec![("largest", integer(*largest)), ("axis", integer(*axis))])
        }
        Kind::Unary(Unary::Reciprocal) => ("Unary", vec![("operation", name("RECIP"))]),
        Kind::Unary(operation) => {
            ("Unary", vec![("operation", name(&format!("{operation:?}").to_uppercase()))])
        }
        Kind::Unsqueeze => ("Unsqueeze", Vec::new()),
        Kind::If(_) | Kind::Loop { .. } => unreachable!("control flow is flattened into boundary layers"),
    }
}

fn indexing(mode: Indexing) -> Attributes<'static> {
    match mode {
        Indexing::Default { axis } => vec![("mode", name("DEFAULT")), ("axis", integer(axis))],
        Indexing::Element { axis } => vec![("mode", name("ELEMENT")), ("axis", integer(axis))],
        Indexing::Nd => vec![("mode", name("ND"))],
    }
}

fn sliding(window: &Sliding) -> Attributes<'static> {
    vec![
        ("window", integers(&window.size)),
        ("stride", integers(&window.stride)),
        ("pre_padding", integers(&window.pre_padding)),
        ("post_padding", integers(&window.post_padding)),
    ]
}

fn convolution(settings: &Convolution) -> Attributes<'_> {
    let mut attributes = vec![("maps", integer(settings.maps)), ("groups", integer(settings.groups))];
    attributes.extend(sliding(&settings.window));
    attributes.push(("dilation", integers(&settings.dilation)));
    for (name, weights) in [("kernel", &settings.kernel), ("bias", &settings.bias)] {
        attributes.extend(weights.as_ref().map(|weights| (name, Attribute::Weights(weights))));
    }
    attributes
}
