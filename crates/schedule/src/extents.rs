//! The shapes of a segment's values as sizes, and the elements of those that follow from shapes.
//!
//! The IR's own type inference and evaluator are called for each new input size, so the shape rules are stated once
//! and inputs that do not fit are refused as everywhere. Most nodes need no call: the graph's types already show
//! that their results repeat extents of their operands, and leave nothing to check.

use rustc_hash::FxHashMap;
use umiak_ir::{
    DType, Dim, Graph, Node, Op, OperandType, Result, Role, Type, Value, ensure, error, evaluate_op,
    result_shapes,
};

use crate::cut::follows_from_shapes;
use crate::known::{Known, decode};
use crate::size::{Size, encode};

pub struct Extents<'a> {
    graph: &'a Graph,
    shapes: FxHashMap<Value, Vec<Size>>,
    known: FxHashMap<Value, Known>,
    /// The size that each symbolic extent of the graph has been seen to be.
    dims: FxHashMap<&'a Dim, Size>,
    /// How many of the numbers that enter the segment have been taken.
    taken: usize,
}

/// How to make one operand of a call from its arguments.
enum Argument {
    Given(OperandType),
    /// The next arguments are its extents.
    Shape(DType, usize),
    /// The next arguments are its elements.
    Elements(DType, Vec<usize>),
}

impl<'a> Extents<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            shapes: Default::default(),
            known: Default::default(),
            dims: Default::default(),
            taken: 0,
        }
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        match self.graph.constant(value) {
            Some(tensor) => tensor.shape().iter().map(|&extent| extent.into()).collect(),
            None => self.shapes[&value].clone(),
        }
    }

    /// The elements of a value that follows from shapes. Constants do not count.
    pub fn known(&self, value: Value) -> Option<&Known> {
        self.known.get(&value)
    }

    /// Takes the next input, as `Sizes::push_shape` or, for a size, `Sizes::push_tensor` has entered it.
    pub fn enter(&mut self, value: Value, is_size: bool) -> Result<()> {
        let shape = self.take(self.graph.rank(value));
        self.define(value, &shape)?;
        if is_size {
            let shape: Vec<_> = shape.iter().map(|extent| extent.pin() as usize).collect();
            let elements = self.take(shape.iter().product());
            self.define_known(value, Known { dtype: self.graph.dtype(value), shape, elements });
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Vec<Size> {
        self.taken += count;
        (self.taken - count..self.taken).map(Size::given).collect()
    }

    /// Finds the shapes of the node's results, or all of them if they follow from shapes.
    pub fn visit(&mut self, node: &Node) -> Result<()> {
        if node.op == Op::Shape {
            let elements = self.shape(node.inputs[0]);
            self.define_known(
                node.output(),
                Known { dtype: DType::I64, shape: vec![elements.len()], elements },
            );
            Ok(())
        } else if follows_from_shapes(self.graph, node, |value| self.known.contains_key(&value)) {
            self.evaluate(node)
        } else if let Some(shape) = self.evident_shape(node) {
            self.shapes.insert(node.output(), shape);
            Ok(())
        } else {
            self.infer(node)
        }
    }

    /// Gives equal extents one size, which spares later comparisons their guards.
    fn define(&mut self, value: Value, found: &[Size]) -> Result<()> {
        let mut shape = Vec::with_capacity(found.len());
        for (dim, &extent) in self.graph.shape(value).iter().zip(found) {
            let usual = dim.known().map_or_else(|| *self.dims.entry(dim).or_insert(extent), Size::from);
            let is_usual = usual == extent;
            ensure!(is_usual || dim.known().is_none(), Input, "a value is not {}", self.graph.ty(value));
            shape.push(if is_usual { usual } else { extent });
        }
        self.shapes.insert(value, shape);
        Ok(())
    }

    fn define_known(&mut self, value: Value, mut known: Known) {
        // Shape arithmetic mixes fixed extents with others, and the graph knows which are which.
        let contents = self.graph.contents(value).unwrap_or_default();
        for (element, dim) in known.elements.iter_mut().zip(contents) {
            if let Some(fixed) = dim.and_then(|dim| dim.known()).filter(|&fixed| *element == fixed) {
                *element = fixed.into();
            }
        }
        self.shapes.insert(value, known.shape.iter().map(|&extent| extent.into()).collect());
        self.known.insert(value, known);
    }

    fn size_of(&self, dim: &Dim) -> Option<Size> {
        dim.known().map(Size::from).or_else(|| self.dims.get(dim).copied())
    }

    fn evident_shape(&self, node: &Node) -> Option<Vec<Size>> {
        let is_as_typed = |&input: &Value| {
            let mut axes = self.graph.shape(input).iter().zip(self.shape(input));
            axes.all(|(dim, extent)| {
                self.size_of(dim).is_some_and(|size| size.is_same(extent)) && extent != 0
            })
        };
        if !leaves_nothing_to_check(self.graph, node) || !node.inputs.iter().all(is_as_typed) {
            return None;
        }
        let is_repeated = |dim: &Dim| {
            dim.known().is_some() || node.inputs.iter().any(|&input| self.graph.shape(input).contains(dim))
        };
        let dims = self.graph.shape(node.output()).iter();
        dims.map(|dim| self.size_of(dim).filter(|_| is_repeated(dim))).collect()
    }

    /// The node's operands for a call, and the sizes that fill them in. Some need their elements, others their shapes.
    fn arguments(
        &self,
        node: &Node,
        needs_elements: impl Fn(usize) -> bool,
    ) -> Result<(Vec<Argument>, Vec<Size>)> {
        let (mut arguments, mut sizes) = (Vec::new(), Vec::new());
        for (position, &input) in node.inputs.iter().enumerate() {
            arguments.push(match (self.graph.constant(input), self.known(input)) {
                (Some(tensor), _) if needs_elements(position) => Argument::Given(tensor.clone().into()),
                (Some(tensor), _) => Argument::Given(Type::of(tensor).into()),
                (None, Some(known)) if needs_elements(position) => {
                    sizes.extend(&known.elements);
                    Argument::Elements(known.dtype, known.shape.clone())
                }
                (None, None) if needs_elements(position) => {
                    return Err(error!(Input, "an operand that decides its shape cannot be computed"));
                }
                (None, _) => {
                    sizes.extend(&self.shapes[&input]);
                    Argument::Shape(self.graph.dtype(input), self.graph.rank(input))
                }
            });
        }
        Ok((arguments, sizes))
    }

    fn infer(&mut self, node: &Node) -> Result<()> {
        let (arguments, sizes) = self.arguments(node, |position| node.op.role(position) == Role::Size)?;
        let op = node.op.clone();
        let extents = Size::call(&sizes, move |numbers| {
            let shapes = result_shapes(&op, &operands(&arguments, numbers))?;
            Ok(shapes.into_iter().flatten().map(|extent| extent as i64).collect())
        })?;
        let mut rest = &extents[..];
        node.outputs
            .iter()
            .try_for_each(|&output| self.define(output, split_off(&mut rest, self.graph.rank(output))))
    }

    fn evaluate(&mut self, node: &Node) -> Result<()> {
        let (arguments, sizes) = self.arguments(node, |_| true)?;
        let shapes: Vec<_> =
            node.outputs.iter().filter_map(|&output| self.graph.ty(output).fixed_shape()).collect();
        let (op, typed_shapes) = (node.op.clone(), shapes.clone());
        let elements = Size::call(&sizes, move |numbers| {
            let operands = operands(&arguments, numbers);
            let results =
                evaluate_op(&op, &Vec::from_iter(operands.iter().filter_map(OperandType::elements)))?;
            let are_as_typed =
                results.iter().zip(&typed_shapes).all(|(result, shape)| result.shape() == shape);
            ensure!(are_as_typed, Input, "its results do not have the shapes {typed_shapes:?}");
            Ok(results.iter().flat_map(encode).collect())
        })?;
        let mut rest = &elements[..];
        for (&output, shape) in node.outputs.iter().zip(shapes) {
            let elements = split_off(&mut rest, shape.iter().product()).to_vec();
            self.define_known(output, Known { dtype: self.graph.dtype(output), shape, elements });
        }
        Ok(())
    }
}

fn split_off<'a, T>(items: &mut &'a [T], count: usize) -> &'a [T] {
    let (first, rest) = items.split_at(count);
    *items = rest;
    first
}

fn operands(arguments: &[Argument], mut numbers: &[i64]) -> Vec<OperandType> {
    let mut operands = Vec::with_capacity(arguments.len());
    for argument in arguments {
        operands.push(match argument {
            Argument::Given(operand) => operand.clone(),
            Argument::Shape(dtype, rank) => Type::new(
                *dtype,
                split_off(&mut numbers, *rank).iter().map(|&extent| extent.into()).collect(),
            )
            .into(),
            Argument::Elements(dtype, shape) => {
                decode(*dtype, shape, split_off(&mut numbers, shape.iter().product())).into()
            }
        });
    }
    operands
}

/// Whether the builder could already check all that the node requires of operands which are not empty. When in
/// doubt the answer is no, which only costs a call.
fn leaves_nothing_to_check(graph: &Graph, node: &Node) -> bool {
    let (x, result) = (graph.shape(node.inputs[0]), graph.shape(node.output()));
    let is_fixed = |dims: &[Dim]| dims.iter().all(|dim| dim.known().is_some());
    let has_fixed_parameters = || node.inputs[1..].iter().all(|&input| is_fixed(graph.shape(input)));
    match node.op {
        _ if node.op.is_pointwise() => node.inputs.iter().all(|&input| {
            let mut axes = graph.shape(input).iter().rev().zip(result.iter().rev());
            axes.all(|(own, broadcast)| own.is(1) || own == broadcast)
        }),
        Op::Transpose { .. } | Op::Unsqueeze { .. } | Op::Reduce { .. } | Op::Softmax { .. } => true,
        Op::Quantize { axis: None } | Op::Dequantize { axis: None } => true,
        Op::ChannelAffine { axis } => is_fixed(&x[axis..=axis]) && has_fixed_parameters(),
        Op::LayerNorm { axis, .. } => is_fixed(&x[axis..]) && has_fixed_parameters(),
        Op::Conv { .. } => is_fixed(&x[1..2]) && has_fixed_parameters(),
        Op::MatMul => {
            is_fixed(&x[x.len() - 1..]) && graph.rank(node.inputs[1]) == 2 && has_fixed_parameters()
        }
        _ => false,
    }
}
