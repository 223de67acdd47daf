//! A session with inputs and outputs that persist between runs.

use std::sync::{Arc, Mutex};

use umiak::{Backend, Model, Options, Result, Session, Tensor, TensorInfo};
use umiak_ir::error;

use crate::shape_ranges::ShapeRanges;
use crate::{Config, Handle, lock};

/// What a session adds to the name of a tensor for that of its sequences' offsets.
const OFFSETS: &str = ".lod";

pub struct Predictor {
    shared: Arc<Shared>,
    inputs: Vec<Handle>,
    outputs: Vec<Handle>,
}

/// What clones have in common.
struct Shared {
    session: Session,
    shape_ranges: Option<Mutex<ShapeRanges>>,
}

impl Predictor {
    pub fn new(config: &Config) -> Result<Self> {
        let model = config.open()?;
        let session = config.start(&model, outputs_with_offsets(&model)?)?;
        let shape_ranges = config.shape_ranges.clone().map(ShapeRanges::new).map(Mutex::new);
        Ok(Self::sharing(Arc::new(Shared { session, shape_ranges })))
    }

    fn sharing(shared: Arc<Shared>) -> Self {
        let handles = |all: &[TensorInfo]| {
            all.iter().filter(|info| !is_offsets(info, all)).cloned().map(Handle::new).collect()
        };
        Self { inputs: handles(shared.session.inputs()), outputs: handles(shared.session.outputs()), shared }
    }

    /// A predictor with the same weights and kernels, and empty handles of its own.
    pub fn sibling(&self) -> Self {
        Self::sharing(self.shared.clone())
    }

    /// In feed order.
    pub fn inputs(&self) -> &[Handle] {
        &self.inputs
    }

    /// In fetch order.
    pub fn outputs(&self) -> &[Handle] {
        &self.outputs
    }

    pub fn input(&self, name: &str) -> Result<Handle> {
        find(&self.inputs, "input", name)
    }

    pub fn output(&self, name: &str) -> Result<Handle> {
        find(&self.outputs, "output", name)
    }

    /// A run that fails leaves no outputs, because some callers do not look at its result.
    pub fn run(&self) -> Result<()> {
        self.outputs.iter().for_each(Handle::clear);
        let session = &self.shared.session;
        let mut feed = Vec::with_capacity(session.inputs().len());
        for TensorInfo { name, .. } in session.inputs() {
            let tensor = match self.input(name) {
                Ok(input) => input.get()?,
                Err(_) => offsets_of(&self.input(name.strip_suffix(OFFSETS).unwrap_or(name))?)?,
            };
            feed.push((name.as_str(), tensor));
        }
        let results = session.run(&feed)?;
        if let Some(ranges) = &self.shared.shape_ranges {
            lock(ranges).record(feed.iter().map(|(name, tensor)| (*name, tensor.shape())))?;
        }
        let mut outputs = self.outputs.iter();
        for (info, result) in session.outputs().iter().zip(results) {
            match info.name.strip_suffix(OFFSETS).and_then(|owner| self.output(owner).ok()) {
                Some(owner) => {
                    owner.set_lod(vec![result.values::<i64>().iter().map(|&x| x as usize).collect()])?
                }
                None => outputs.next().into_iter().for_each(|output| output.set(result.clone())),
            }
        }
        Ok(())
    }
}

fn find(handles: &[Handle], role: &str, name: &str) -> Result<Handle> {
    handles.iter().find(|handle| handle.name() == name).cloned().ok_or_else(|| {
        let names: Vec<_> = handles.iter().map(Handle::name).collect();
        error!(Runtime, "the model has no {role} `{name}`; its {role}s are `{}`", names.join("`, `"))
    })
}

fn is_offsets(info: &TensorInfo, all: &[TensorInfo]) -> bool {
    info.name.strip_suffix(OFFSETS).is_some_and(|owner| all.iter().any(|other| other.name == owner))
}

/// Without a LoD, all rows are one sequence.
fn offsets_of(input: &Handle) -> Result<Tensor> {
    let rows = input.shape().first().copied().unwrap_or(0);
    let offsets: Vec<_> = input.lod().pop().unwrap_or(vec![0, rows]).into_iter().map(|x| x as i64).collect();
    Tensor::new(&[offsets.len()], &offsets)
}

/// For a model of sequences, its outputs and then the offsets of those that have any. Otherwise none, for its own.
fn outputs_with_offsets(model: &Model) -> Result<Vec<String>> {
    // Without rewrites, a session of the evaluator costs only the import.
    let sketch = |outputs: Vec<String>| {
        let mut options = Options::default();
        (options.optimize, options.outputs) = (false, outputs);
        model.session(Backend::Reference, &options)
    };
    let whole = sketch(Vec::new())?;
    if !whole.inputs().iter().any(|input| is_offsets(input, whole.inputs())) {
        return Ok(Vec::new());
    }
    let names = whole.outputs().iter().map(|output| output.name.clone());
    let offsets = names.clone().map(|name| name + OFFSETS).filter(|name| sketch(vec![name.clone()]).is_ok());
    Ok(names.chain(offsets).collect())
}
