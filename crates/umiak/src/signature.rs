//! What a graph takes, and whether the tensors that a caller gives suit it.

use std::fmt;

use serde::Serialize;
use umiak_ir::{Context, Dim, Error, Graph, Port, Result, error};

use crate::{DType, Feed, Model, Tensor};

/// The name and type of an input or output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Paddle's name for it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// `None` is an axis whose extent is known only at run time.
    pub shape: Vec<Option<usize>>,
}

impl TensorInfo {
    pub(crate) fn list(graph: &Graph, ports: &[Port]) -> Vec<Self> {
        let describe = |Port { name, value, .. }: &Port| Self {
            name: name.clone(),
            dtype: DType::of(graph.dtype(*value)),
            shape: graph.shape(*value).iter().map(Dim::extent).collect(),
        };
        ports.iter().map(describe).collect()
    }

    /// The graph's inputs, with the extents of the `tensors` that were given for them.
    pub(crate) fn as_given(graph: &Graph, tensors: &[umiak_ir::Tensor]) -> Vec<Self> {
        let describe = |(input, tensor): (Self, &umiak_ir::Tensor)| Self {
            shape: tensor.shape().iter().copied().map(Some).collect(),
            ..input
        };
        Self::list(graph, graph.inputs()).into_iter().zip(tensors).map(describe).collect()
    }

    /// As in `float32[?, 3, 48, ?]`.
    pub(crate) fn type_text(&self) -> String {
        let spell = |extent: &Option<usize>| extent.map_or("?".into(), |extent| extent.to_string());
        format!("{}[{}]", self.dtype, self.shape.iter().map(spell).collect::<Vec<_>>().join(", "))
    }

    /// The first axis on which a shape of the right rank differs from a fixed extent.
    pub(crate) fn differing_axis(&self, shape: &[usize]) -> Option<usize> {
        self.shape.iter().zip(shape).position(|(wanted, &found)| wanted.is_some_and(|wanted| wanted != found))
    }

    /// NumPy and Rust have no bfloat16, so such an input takes float32 too.
    pub(crate) fn rounded(&self, given: &umiak_ir::Tensor) -> Option<umiak_ir::Tensor> {
        (self.dtype == DType::BF16 && DType::of(given.dtype()) == DType::F32)
            .then(|| given.cast(self.dtype.stored()))
    }

    /// Refuses a tensor of another type or rank.
    pub(crate) fn check_kind(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let fault = if dtype == DType::U8 && self.dtype.stored().is_float() {
            "its type is wrong; normalise it, or have the model do so with --uint8-input".to_owned()
        } else if dtype == DType::BF16 && self.dtype != dtype {
            format!(
                "its type is wrong (uint16 counts as bfloat16, as in Paddle); convert it to {}",
                self.dtype
            )
        } else if self.dtype == DType::BF16 && self.dtype != dtype {
            "its type is wrong; convert it to bfloat16 or, on the host, to float32".to_owned()
        } else if dtype != self.dtype {
            format!("its type is wrong; convert it to {}", self.dtype)
        } else if shape.len() != self.shape.len() {
            format!("its rank is {}, not {}", shape.len(), self.shape.len())
        } else {
            return Ok(());
        };
        Err(self.refusal(dtype, shape, &fault))
    }

    /// Refuses a tensor of another type, rank or fixed extent.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.check_kind(dtype, shape)?;
        let Some(axis) = self.differing_axis(shape) else { return Ok(()) };
        let fault = format!(
            "the extent of axis {axis} is wrong; if the model allows it, free the axis with --input-shape"
        );
        Err(self.refusal(dtype, shape, &fault))
    }

    fn refusal(&self, dtype: DType, shape: &[usize], fault: &str) -> Error {
        error!(Input, "input `{}` must be {}, but is {dtype}{shape:?}: {fault}", self.name, self.type_text())
            .with_input(&self.name)
    }
}

/// As in `x: float32[?, 3, 48, ?]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_text())
    }
}

/// The inputs of one graph of a model.
pub(crate) struct Signature {
    /// In feed order.
    pub inputs: Vec<TensorInfo>,
    /// The model's inputs that a cut has made needless. A feed for the whole model still has them.
    cut_off: Vec<String>,
}

impl Signature {
    pub fn new(model: &Model, graph: &Graph) -> Self {
        let (inputs, mut cut_off) = (TensorInfo::list(graph, graph.inputs()), model.input_names());
        cut_off.retain(|name| inputs.iter().all(|input| input.name != *name));
        Self { inputs, cut_off }
    }

    /// Checks named tensors, and gives them in feed order.
    pub fn arrange(&self, feed: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<umiak_ir::Tensor>> {
        let checked = |(input, tensor): (&TensorInfo, &Tensor)| {
            let tensor = input.rounded(&tensor.0).unwrap_or_else(|| tensor.0.clone());
            input.check(DType::of(tensor.dtype()), tensor.shape()).map(|()| tensor)
        };
        self.inputs.iter().zip(self.in_feed_order(feed)?).map(checked).collect()
    }

    /// As [`Self::arrange`], for several feeds.
    pub fn arrange_samples(&self, samples: &[Feed]) -> Result<Vec<Vec<umiak_ir::Tensor>>> {
        let numbered = samples.iter().zip(1..);
        numbered.map(|(feed, number)| self.arrange(feed).context(|| format!("sample {number}"))).collect()
    }

    /// Orders named things. Each input must be given exactly once.
    pub fn in_feed_order<'a, T>(&self, feed: &'a [(impl AsRef<str>, T)]) -> Result<Vec<&'a T>> {
        let listing = || self.inputs.iter().map(|input| format!("\n  {input}")).collect::<String>();
        let mut ordered = vec![None; self.inputs.len()];
        for (name, given) in feed {
            let name = name.as_ref();
            match self.inputs.iter().position(|input| input.name == name) {
                Some(position) if ordered[position].is_none() => ordered[position] = Some(given),
                Some(_) => return Err(error!(Input, "input `{name}` is given twice").with_input(name)),
                None if self.cut_off.iter().any(|needless| needless == name) => {}
                None => {
                    let unknown =
                        error!(Input, "the model has no input `{name}`; its inputs are:{}", listing());
                    return Err(unknown.with_input(name));
                }
            }
        }
        if let Some(missing) = ordered.iter().position(Option::is_none) {
            let name = &self.inputs[missing].name;
            let missing = error!(Input, "input `{name}` is missing; the model's inputs are:{}", listing());
            return Err(missing.with_input(name));
        }
        Ok(ordered.into_iter().flatten().collect())
    }
}
