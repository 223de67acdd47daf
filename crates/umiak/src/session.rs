//! Running a model on a back end.

use std::fmt;

use umiak_ir::{Executor, Result};
use umiak_runtime::{Datum, Place, Runner};

use crate::signature::Signature;
use crate::{Backend, DType, Model, Options, Tensor, TensorInfo};

/// A model that is ready to run. It can be used from several threads at once.
pub struct Session {
    signature: Signature,
    outputs: Vec<TensorInfo>,
    runner: Runner,
}

impl Model {
    /// Compiles the model for a back end.
    ///
    /// ```
    /// use umiak::{Backend, Options, Tensor};
    ///
    /// # let model = umiak::Model::open("../../examples/stripes")?;
    /// let session = model.session(Backend::Cpu, &Options::default())?;
    /// assert_eq!(session.inputs()[0].to_string(), "image: float32[?, 1, ?, ?]");
    ///
    /// let image = Tensor::new(&[1, 1, 16, 16], &[0.5f32; 256])?;
    /// let outputs = session.run(&[("image", image)])?;
    /// assert_eq!(outputs[0].shape(), [1, 3]);
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn session(&self, backend: Backend, options: &Options) -> Result<Session> {
        let graph = self.compile(options, backend.wants())?;
        Ok(Session {
            signature: Signature::new(self, &graph),
            outputs: TensorInfo::list(&graph, graph.outputs()),
            runner: self.start(backend, graph, options)?,
        })
    }
}

impl Session {
    /// The inputs, in Paddle's feed order.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.signature.inputs
    }

    /// The outputs, in Paddle's fetch order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// Computes the outputs, in fetch order, from one tensor for each input, by name.
    /// [`with_timeout`](crate::with_timeout) bounds a model whose loop may never end.
    pub fn run(&self, feed: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Tensor>> {
        let outputs = self.runner.run(&self.signature.arrange(feed)?)?;
        Ok(outputs.into_iter().map(Tensor).collect())
    }

    /// Not a stable interface.
    #[doc(hidden)]
    pub fn runner(&self) -> &Runner {
        &self.runner
    }

    /// As [`Self::run`], for tensors that may be on the session's GPU. Not a stable interface.
    #[doc(hidden)]
    pub fn run_to(&self, feed: &[(String, Datum)], place: Place) -> Result<Vec<Datum>> {
        let checked = |(input, datum): (&TensorInfo, &Datum)| {
            input.check(DType::of(datum.dtype()), datum.shape()).map(|()| datum.clone())
        };
        let inputs = self.inputs().iter().zip(self.signature.in_feed_order(feed)?).map(checked);
        self.runner.run_to(&inputs.collect::<Result<Vec<_>>>()?, place)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs()).field("outputs", &self.outputs).finish()
    }
}
