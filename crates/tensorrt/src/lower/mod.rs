//! From a legalised graph to the layer plan: one or a few layers for each node.

mod control;
mod indexing;
mod layers;
mod layout;
mod pointwise;
mod sizes;

use std::sync::Arc;

use log::warn;
use rustc_hash::FxHashMap;
use umiak_ir::{Block, DType, Graph, Node, Op, Origin, Port, Result, Tensor, Value, bail};

use crate::interface::Exposure;
use crate::plan::{Binding, Indexing, Input, Kind, Layer, Output, Plan, TensorId};

/// Constants up to this many elements are shared by content.
const SMALL_CONSTANT: usize = 64;

/// The type in which the engine holds a value. It has no float64, and uint8 only at its boundary.
fn stored(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F32,
        DType::U8 => DType::I32,
        _ => dtype,
    }
}

pub fn lower(graph: &Graph, exposures: &[Exposure]) -> Result<Plan> {
    warn_of_narrowing(graph);
    let mut lowering = Lowering::new(graph);
    let inputs = graph.inputs().iter().map(|port| lowering.input(port)).collect();
    lowering.block(graph.main())?;
    let (mut ports, mut outputs) = (graph.outputs(), Vec::new());
    for Exposure { has_count, placeholder } in exposures.iter().cloned() {
        let (binding, dtype) = (lowering.output(&ports[0]), graph.dtype(ports[0].value));
        outputs.push(Output {
            binding,
            dtype,
            count: has_count.then(|| lowering.output(&ports[1])),
            placeholder,
        });
        ports = &ports[1 + usize::from(has_count)..];
    }
    let layers = lowering.constants.into_iter().chain(lowering.layers).collect();
    let mut plan = Plan { inputs, layers, outputs, tensor_count: lowering.tensor_count };
    plan.prune();
    Ok(plan)
}

fn warn_of_narrowing(graph: &Graph) {
    let is_double = |value: &Value| graph.dtype(*value) == DType::F64;
    let ports = graph.inputs().iter().chain(graph.outputs());
    let names: Vec<_> = ports.filter(|port| is_double(&port.value)).map(|port| port.name.as_str()).collect();
    if !names.is_empty() {
        warn!(
            "TensorRT has no float64: the engine uses float32, also for its inputs and outputs ({})",
            names.join(", ")
        );
    } else if let Some(node) = graph.all_nodes().into_iter().find(|node| node.outputs.iter().any(is_double)) {
        warn!("TensorRT has no float64: the engine uses float32, first at {}", node.origin);
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    /// The layers of the innermost open body.
    layers: Vec<Layer>,
    /// Constants go first, so that every body can read them.
    constants: Vec<Layer>,
    tensor_count: usize,
    origin: Arc<Origin>,
    tensors: FxHashMap<Value, TensorId>,
    /// The padded rows and the count behind each value that is only their first rows.
    padded: FxHashMap<Value, (TensorId, TensorId)>,
    small_constants: FxHashMap<Tensor, TensorId>,
    /// By value and rank.
    weights: FxHashMap<(Value, usize), TensorId>,
}

impl<'a> Lowering<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            layers: Vec::new(),
            constants: Vec::new(),
            tensor_count: 0,
            origin: Arc::default(),
            tensors: FxHashMap::default(),
            padded: FxHashMap::default(),
            small_constants: FxHashMap::default(),
            weights: FxHashMap::default(),
        }
    }

    fn new_tensor(&mut self) -> TensorId {
        self.tensor_count += 1;
        TensorId(self.tensor_count - 1)
    }

    fn add_with_outputs(&mut self, kind: Kind, inputs: Vec<Option<TensorId>>, count: usize) -> Vec<TensorId> {
        let outputs: Vec<_> = (0..count).map(|_| self.new_tensor()).collect();
        let list = if matches!(kind, Kind::Constant(_)) { &mut self.constants } else { &mut self.layers };
        list.push(Layer { kind, inputs, outputs: outputs.clone(), origin: self.origin.clone() });
        outputs
    }

    fn add(&mut self, kind: Kind, inputs: &[TensorId]) -> TensorId {
        self.add_with_outputs(kind, inputs.iter().copied().map(Some).collect(), 1)[0]
    }

    /// A layer on the first `count` operands of `node`, as they are.
    fn add_on(&mut self, kind: Kind, node: &Node, count: usize) -> TensorId {
        let inputs: Vec<_> = node.inputs[..count].iter().map(|&input| self.tensor(input)).collect();
        self.add(kind, &inputs)
    }

    fn constant(&mut self, tensor: Tensor) -> TensorId {
        let tensor = tensor.cast(stored(tensor.dtype()));
        if tensor.len() > SMALL_CONSTANT {
            return self.add(Kind::Constant(tensor), &[]);
        }
        if let Some(&id) = self.small_constants.get(&tensor) {
            return id;
        }
        let id = self.add(Kind::Constant(tensor.clone()), &[]);
        self.small_constants.insert(tensor, id);
        id
    }

    /// One number, with `rank` axes of extent 1.
    fn number(&mut self, value: f64, dtype: DType, rank: usize) -> TensorId {
        self.constant(Tensor::new(&vec![1; rank], vec![value]).cast(stored(dtype)))
    }

    fn tensor(&mut self, value: Value) -> TensorId {
        self.with_rank(value, self.graph.rank(value))
    }

    /// `value` with leading axes of extent 1, as layers broadcast only within one rank.
    fn with_rank(&mut self, value: Value, rank: usize) -> TensorId {
        let added = rank - self.graph.rank(value);
        let Some(constant) = self.graph.constant(value) else {
            return self.unsqueeze(self.tensors[&value], 0..added);
        };
        if let Some(&id) = self.weights.get(&(value, rank)) {
            return id;
        }
        let shape = [&vec![1; added], constant.shape()].concat();
        let id = self.constant(constant.reshaped(&shape).expect("leading ones keep the element count"));
        self.weights.insert((value, rank), id);
        id
    }

    /// A layer whose operands all broadcast to the rank of its result.
    fn broadcasting(&mut self, kind: Kind, node: &Node) -> TensorId {
        let rank = self.graph.rank(node.output());
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.with_rank(input, rank)).collect();
        self.add(kind, &inputs)
    }

    /// TensorRT converts uint8 only from and to floats.
    fn cast_bytes(&mut self, tensor: TensorId, to: DType) -> TensorId {
        let floats = self.add(Kind::Cast(DType::F32), &[tensor]);
        self.add(Kind::Cast(to), &[floats])
    }

    fn input(&mut self, port: &Port) -> Input {
        let (ty, tensor) = (self.graph.ty(port.value), self.new_tensor());
        let is_byte = ty.dtype == DType::U8;
        let inner = if is_byte { self.cast_bytes(tensor, stored(ty.dtype)) } else { tensor };
        self.tensors.insert(port.value, inner);
        let shape = ty.shape.iter().map(|dim| dim.extent()).collect();
        Input {
            binding: Binding { name: port.name.clone(), tensor },
            dtype: if is_byte { ty.dtype } else { stored(ty.dtype) },
            shape,
        }
    }

    /// Each output gets a layer of its own, as a tensor has one name and an input cannot be an output.
    fn output(&mut self, port: &Port) -> Binding {
        self.origin = Arc::new(Origin { output: port.name.clone(), ..Origin::default() });
        let (dtype, inner) = (self.graph.dtype(port.value), self.tensor(port.value));
        let tensor = if dtype == DType::U8 {
            self.cast_bytes(inner, dtype)
        } else {
            self.add(Kind::Identity, &[inner])
        };
        Binding { name: port.name.clone(), tensor }
    }

    fn block(&mut self, block: &'a Block) -> Result<Vec<TensorId>> {
        for node in self.graph.nodes(block) {
            self.origin = node.origin.clone();
            let results = match node.op {
                Op::If => self.conditional(node)?,
                Op::Loop => self.repetition(node)?,
                Op::TopK { axis, largest } => {
                    let inputs = node.inputs.iter().map(|&input| Some(self.tensor(input))).collect();
                    self.add_with_outputs(Kind::TopK { largest, axis }, inputs, 2)
                }
                _ => {
                    let result = self.node(node).map_err(|error| node.blame(error))?;
                    vec![self.wrap_bytes(node, result)]
                }
            };
            self.tensors.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(block.results.iter().map(|&result| self.tensor(result)).collect())
    }

    fn node(&mut self, node: &Node) -> Result<TensorId> {
        Ok(match &node.op {
            Op::Unary(kind) => self.unary(node, *kind),
            Op::Activation(kind) => self.activation(node, *kind)?,
            Op::Binary(kind) => self.broadcasting(pointwise::binary(*kind)?, node),
            Op::Where => self.broadcasting(Kind::Select, node),
            Op::Cast(to) => self.add_on(Kind::Cast(stored(*to)), node, 1),
            Op::ChannelAffine { axis } => self.channel_affine(node, *axis)?,
            Op::Quantize { axis } => self.add_on(Kind::Quantize { axis: *axis }, node, 2),
            Op::Dequantize { axis } => {
                let to = stored(self.graph.dtype(node.output()));
                self.add_on(Kind::Dequantize { axis: *axis, to }, node, 2)
            }

            Op::Reduce { kind, axes, keep_axes } => {
                self.add_on(layers::reduction(*kind, axes, *keep_axes), node, 1)
            }
            Op::CumSum { axis, exclusive, reverse } => self.cumulative(node, *axis, *exclusive, *reverse),
            Op::Softmax { axis } => self.add_on(Kind::SoftMax { axis: *axis }, node, 1),
            Op::LayerNorm { axis, epsilon } => self.layer_norm(node, *axis, *epsilon),
            Op::GroupNorm { groups, epsilon } => self.group_norm(node, *groups, *epsilon),
            Op::MatMul => self.broadcasting(Kind::MatrixMultiply, node),
            Op::Attention { scale } => self.attention(node, *scale),
            Op::Conv { window, groups } => self.convolution(node, window, *groups, None),
            Op::ConvTranspose { window, groups, output_padding } => {
                self.convolution(node, window, *groups, Some(output_padding))
            }
            Op::Pool { kind, window, .. } => self.add_on(layers::pooling(*kind, window), node, 1),
            Op::Resize { interpolation, coordinates } => self.resize(node, *interpolation, *coordinates),
            Op::GridSample(settings) => self.add_on(layers::grid_sample(*settings), node, 2),

            Op::Shape => self.add_on(Kind::Shape, node, 1),
            Op::Reshape { zero_copies } => {
                self.add_on(Kind::Shuffle { transpose: None, zero_is_placeholder: *zero_copies }, node, 2)
            }
            Op::Transpose { perm } => self.add_on(
                Kind::Shuffle { transpose: Some(perm.clone()), zero_is_placeholder: false },
                node,
                1,
            ),
            Op::Squeeze { axes } => self.on_axes(Kind::Squeeze, node, axes),
            Op::Unsqueeze { axes } => self.on_axes(Kind::Unsqueeze, node, axes),
            Op::Concat { axis } => self.add_on(Kind::Concatenation { axis: *axis }, node, node.inputs.len()),
            Op::Expand => self.expand(node),
            Op::Tile => self.tile(node),
            Op::Slice { axes } => self.slice(node, axes),
            Op::Pad(mode) => self.filled_up(node).unwrap_or_else(|| self.pad(node, *mode)),
            Op::Trim => {
                let (rows, count) = (self.tensor(node.inputs[0]), self.tensor(node.inputs[1]));
                self.trim(node.output(), rows, count)
            }

            Op::Gather { axis } => self.indexed(Kind::Gather, node, Indexing::Default { axis: *axis }),
            Op::GatherElements { axis } => {
                self.indexed(Kind::Gather, node, Indexing::Element { axis: *axis })
            }
            Op::GatherNd => self.indexed(Kind::Gather, node, Indexing::Nd),
            Op::ScatterElements { axis, .. } => {
                self.indexed(Kind::Scatter, node, Indexing::Element { axis: *axis })
            }
            Op::ScatterNd { .. } => self.indexed(Kind::Scatter, node, Indexing::Nd),
            Op::Range => self.range(node),
            Op::OneHot(to) => self.one_hot(node, *to),
            Op::Random { distribution, dtype, seed } => self.random(node, *distribution, *dtype, *seed),
            other => bail!(Unsupported, "TensorRT has no layer for {}", other.name()),
        })
    }
}
