//! Inputs of other sizes than the model declares, which Paddle runs without looking at the declaration.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use umiak_ir::{Error, ErrorKind, Result, error};
use umiak_runtime::{Compiled, Datum};

use crate::{Backend, Model, Options, TensorInfo};

/// Each is a whole compiled model. Usually one serves every size, since the axes that differed are free in it.
const MOST_VARIANTS: usize = 4;

type Shapes = Vec<(String, Vec<Option<usize>>)>;

/// Compiles the model again when an input does not fit the declared shapes.
pub(crate) struct OtherSizes {
    model: Model,
    backend: Backend,
    options: Options,
    /// The most recently used is last.
    variants: Mutex<Vec<Arc<Compiled>>>,
}

impl OtherSizes {
    pub fn new(model: &Model, backend: Backend, options: &Options) -> Self {
        Self { model: model.clone(), backend, options: options.clone(), variants: Mutex::default() }
    }

    /// Does `run` with a variant that takes `inputs`, which have the types and ranks of those `declared`.
    pub fn run<T>(
        &self,
        declared: &[TensorInfo],
        inputs: &[Datum],
        run: impl FnOnce(&Compiled) -> Result<T>,
    ) -> Result<T> {
        let misfits = declared
            .iter()
            .zip(inputs)
            .filter_map(|(input, given)| Some((input, given.shape(), input.differing_axis(given.shape())?)));
        let misfits: Vec<_> = misfits.collect();
        for &(input, shape, axis) in &misfits {
            if self.options.input_shapes.iter().any(|(name, _)| *name == input.name) {
                return Err(misfit(input, shape, axis, "the options fix it"));
            }
        }
        let explain = |cause: Error| match misfits.first() {
            Some(&(input, shape, axis)) if matches!(cause.kind(), ErrorKind::Model | ErrorKind::Input) => {
                misfit(input, shape, axis, &format!("the model cannot run at this size: {cause}"))
            }
            _ => cause,
        };
        let variant = match self.find(inputs) {
            Some(variant) => variant,
            None => self.add(self.compile(declared, inputs).map_err(explain)?),
        };
        run(&variant).map_err(explain)
    }

    fn compile(&self, declared: &[TensorInfo], inputs: &[Datum]) -> Result<Compiled> {
        let with_shapes = |extent: &dyn Fn(Option<usize>, usize) -> Option<usize>| {
            let misfits =
                declared.iter().zip(inputs).filter(|(x, given)| x.differing_axis(given.shape()).is_some());
            let replace = |(input, given): (&TensorInfo, &Datum)| {
                let pairs = input.shape.iter().zip(given.shape());
                (input.name.clone(), pairs.map(|(&wanted, &found)| extent(wanted, found)).collect())
            };
            let input_shapes: Shapes =
                self.options.input_shapes.iter().cloned().chain(misfits.map(replace)).collect();
            Options { input_shapes, ..self.options.clone() }
        };
        // Samples have the declared size. Without them, an overflow is still noticed.
        let exact = Options { samples: Vec::new(), ..with_shapes(&|wanted, found| wanted.and(Some(found))) };
        let freed = with_shapes(&|wanted, found| wanted.filter(|&wanted| wanted == found));
        // First, because with known extents an operator that cannot take them is named at once.
        let at_this_size = self.model.import(&exact)?;
        match self.model.import(&freed).and_then(|graph| self.model.load(self.backend, graph, &freed)) {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Model) => {
                self.model.load(self.backend, at_this_size, &exact)
            }
            result => result,
        }
    }

    fn find(&self, inputs: &[Datum]) -> Option<Arc<Compiled>> {
        let mut variants = self.variants();
        let position = variants.iter().position(|variant| variant.runner().check(inputs).is_ok())?;
        variants[position..].rotate_left(1);
        variants.last().cloned()
    }

    fn add(&self, variant: Compiled) -> Arc<Compiled> {
        let (variant, mut variants) = (Arc::new(variant), self.variants());
        if variants.len() == MOST_VARIANTS {
            variants.remove(0);
        }
        variants.push(variant.clone());
        variant
    }

    fn variants(&self) -> MutexGuard<'_, Vec<Arc<Compiled>>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn misfit(input: &TensorInfo, shape: &[usize], axis: usize, reason: &str) -> Error {
    let (name, wanted, dtype) = (&input.name, input.type_text(), input.dtype);
    error!(
        Input,
        "input `{name}` must be {wanted}, but is {dtype}{shape:?}: axis {axis} differs, and {reason}"
    )
    .with_input(name)
}
