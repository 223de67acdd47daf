//! The ranges of inputs that an engine is built for.

use std::collections::BTreeMap;

use umiak_ir::{Context, Graph, Port, Result, Tensor, bail, ensure, error};

use crate::shell_word;
use crate::sources::MAX_SHAPE_TENSOR;

/// The least, the most common and the greatest of a shape, or of a shape tensor's values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub min: Vec<i64>,
    pub opt: Vec<i64>,
    pub max: Vec<i64>,
}

/// One optimization profile, by input name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub shapes: BTreeMap<String, Bounds>,
    /// For the inputs whose values decide shapes. Those of other inputs are ignored.
    pub values: BTreeMap<String, Bounds>,
}

/// What a range has to suit.
pub struct InputShape {
    pub name: String,
    /// `None` is a dynamic axis.
    pub shape: Vec<Option<usize>>,
}

impl InputShape {
    pub fn all(graph: &Graph) -> Vec<Self> {
        let shape = |port: &Port| graph.shape(port.value).iter().map(|dim| dim.extent()).collect();
        graph.inputs().iter().map(|port| Self { name: port.name.clone(), shape: shape(port) }).collect()
    }

    pub fn is_dynamic(&self) -> bool {
        self.shape.contains(&None)
    }
}

impl Bounds {
    pub fn exactly(numbers: Vec<i64>) -> Self {
        Self { min: numbers.clone(), opt: numbers.clone(), max: numbers }
    }

    pub fn check_order(&self) -> Result<()> {
        let Self { min, opt, max } = self;
        ensure!(min.len() == opt.len() && opt.len() == max.len(), Input, "MIN, OPT and MAX differ in length");
        for (axis, ((min, opt), max)) in min.iter().zip(opt).zip(max).enumerate() {
            ensure!(
                min <= max,
                Input,
                "MIN is above MAX on axis {axis} ({min} > {max}); the order is MIN:OPT:MAX"
            );
            let is_between = (min..=max).contains(&opt);
            ensure!(
                is_between,
                Input,
                "OPT ({opt}) is not within {min} to {max} on axis {axis}; the order is MIN:OPT:MAX"
            );
        }
        Ok(())
    }

    fn check_shape_of(&self, input: &InputShape) -> Result<()> {
        self.check_order()?;
        let (given, rank) = (self.min.len(), input.shape.len());
        ensure!(given == rank, Input, "it has {given} axes, but the input has {rank}");
        for (axis, extent) in input.shape.iter().enumerate() {
            let (min, max) = (self.min[axis], self.max[axis]);
            ensure!(min >= 0 && max <= i32::MAX.into(), Input, "axis {axis} is not within 0 to 2^31 - 1");
            if let Some(extent) = extent.filter(|&extent| [min, max] != [extent as i64; 2]) {
                bail!(
                    Input,
                    "the model fixes axis {axis} at {extent}; free it with --input-shape if it can vary"
                );
            }
        }
        Ok(())
    }
}

impl Profile {
    /// The ranges that hold just these inputs of `graph`.
    pub(crate) fn exactly(graph: &Graph, inputs: &[Tensor]) -> Self {
        let mut profile = Self::default();
        for (port, tensor) in graph.inputs().iter().zip(inputs) {
            let shape = tensor.shape().iter().map(|&extent| extent as i64).collect();
            profile.shapes.insert(port.name.clone(), Bounds::exactly(shape));
            if tensor.dtype().is_integer() && tensor.len() <= MAX_SHAPE_TENSOR {
                profile.values.insert(port.name.clone(), Bounds::exactly(tensor.to_i64s()));
            }
        }
        profile
    }

    /// Refuses ranges that do not suit the inputs, and dynamic inputs that have none.
    pub fn check(&self, inputs: &[InputShape]) -> Result<()> {
        let find = |name: &String| {
            inputs.iter().find(|input| input.name == *name).ok_or_else(|| {
                let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
                error!(
                    Input,
                    "there is a range for `{name}`, but the model's inputs are: {}",
                    names.join(", ")
                )
            })
        };
        for (name, bounds) in &self.shapes {
            bounds.check_shape_of(find(name)?).context(|| format!("the range of `{name}`"))?;
        }
        for (name, bounds) in &self.values {
            find(name)?;
            bounds.check_order().context(|| format!("the values of `{name}`"))?;
        }
        let lacks_range = |input: &&InputShape| input.is_dynamic() && !self.shapes.contains_key(&input.name);
        let flags: Vec<_> = inputs.iter().filter(lacks_range).map(example_flag).collect();
        let flags = flags.join(" ");
        ensure!(
            flags.is_empty(),
            Input,
            "TensorRT needs the range MIN:OPT:MAX of each dynamic input; add, with your own sizes:\n  {flags}"
        );
        Ok(())
    }
}

fn example_flag(input: &InputShape) -> String {
    let bound = |batch: usize, other: usize| {
        let extents = input.shape.iter().enumerate();
        let extents =
            extents.map(|(axis, extent)| extent.unwrap_or(if axis == 0 { batch } else { other }).to_string());
        extents.collect::<Vec<_>>().join("x")
    };
    format!("--shape {}={}:{}:{}", shell_word(&input.name), bound(1, 32), bound(1, 320), bound(8, 960))
}
