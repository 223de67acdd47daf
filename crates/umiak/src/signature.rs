//! What a graph takes, and whether the tensors that a caller gives suit it.

use std::fmt;

use serde::Serialize;
use umiak_ir::{Context, Dim, Graph, Port, Result, bail, ensure};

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
        let describe = |Port { name, value }: &Port| Self {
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

    /// Refuses a tensor of another type, rank or fixed extent.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let differs =
            |(wanted, &found): (&Option<usize>, &usize)| wanted.is_some_and(|wanted| wanted != found);
        let fault = if dtype != self.dtype {
            format!("its type is wrong; convert it to {}", self.dtype)
        } else if shape.len() != self.shape.len() {
            format!("its rank is {}, not {}", shape.len(), self.shape.len())
        } else if let Some(axis) = self.shape.iter().zip(shape).position(differs) {
            format!(
                "the extent of axis {axis} is wrong; if the model allows it, free the axis with --input-shape"
            )
        } else {
            return Ok(());
        };
        bail!(Input, "input `{}` must be {}, but is {dtype}{shape:?}: {fault}", self.name, self.type_text())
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
            input.check(tensor.dtype(), tensor.shape()).map(|()| tensor.0.clone())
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
                Some(position) => {
                    ensure!(
                        ordered[position].replace(given).is_none(),
                        Input,
                        "input `{name}` is given twice"
                    )
                }
                None if self.cut_off.iter().any(|needless| needless == name) => {}
                None => bail!(Input, "the model has no input `{name}`; its inputs are:{}", listing()),
            }
        }
        if let Some(missing) = ordered.iter().position(Option::is_none) {
            let name = &self.inputs[missing].name;
            bail!(Input, "input `{name}` is missing; the model's inputs are:{}", listing());
        }
        Ok(ordered.into_iter().flatten().collect())
    }
}
