//! Running a model on a back end.

use std::fmt;

use umiak_ir::{Result, ensure};
use umiak_runtime::{Compiled, Datum};

use crate::other_sizes::OtherSizes;
use crate::signature::Signature;
use crate::{Backend, Buffer, DType, Model, Options, Place, Tensor, TensorInfo, Value};

/// A model that is ready to run.
///
/// Threads that share a session run side by side, each with a stream and an arena from a bounded pool. A forked
/// child can go on using it, except on a GPU, where that is an error.
pub struct Session {
    signature: Signature,
    outputs: Vec<TensorInfo>,
    compiled: Compiled,
    other_sizes: OtherSizes,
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
        let graph = self.import(options)?;
        Ok(Session {
            signature: Signature::new(self, &graph),
            outputs: TensorInfo::list(&graph, graph.outputs()),
            compiled: self.load(backend, graph, options)?,
            other_sizes: OtherSizes::new(self, backend, options),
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

    /// The GPU whose tensors the session takes and gives, if it has one.
    pub fn device(&self) -> Option<usize> {
        self.compiled.runner().executable().device()
    }

    /// Computes the outputs, in fetch order, from one tensor for each input, by name.
    ///
    /// As in Paddle, an input may have another size than the model declares, if its operators allow that. The first
    /// such call compiles the model again. [`with_timeout`](crate::with_timeout) bounds a loop that may never end.
    pub fn run(&self, feed: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Tensor>> {
        let inputs = self.signature.in_feed_order(feed)?.into_iter().map(|tensor| tensor.0.clone().into());
        let outputs =
            self.dispatch(inputs.collect(), |compiled, inputs| compiled.run_to(inputs, Place::Host))?;
        outputs.iter().map(|output| self.compiled.runner().download(output).map(Tensor)).collect()
    }

    /// As [`Self::run`], but each input may be on the host or on the session's GPU, and the outputs can stay there for
    /// the next session. They are complete on return.
    ///
    /// ```no_run
    /// # use umiak::{Place, Result, Session, Tensor};
    /// # fn both(backbone: &Session, head: &Session, image: Tensor) -> Result<()> {
    /// let features = backbone.run_to(&[("image", image.into())], Place::Device)?.remove(0);
    /// let scores = head.run_to(&[("features", features)], Place::Host)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_to(&self, feed: &[(impl AsRef<str>, Value)], place: Place) -> Result<Vec<Value>> {
        let outputs = self.dispatch(self.data(feed)?, |compiled, inputs| compiled.run_to(inputs, place))?;
        Ok(outputs.into_iter().map(Value::of).collect())
    }

    /// As [`Self::run_to`], but writes each output at the start of its buffer, and gives their shapes. After an error,
    /// the buffers may hold anything.
    ///
    /// ```
    /// use umiak::{Backend, Buffer, Options, Tensor};
    ///
    /// # let session = umiak::Model::open("../../examples/stripes")?.session(Backend::Cpu, &Options::default())?;
    /// let image = Tensor::new(&[2, 1, 16, 16], &[0.5f32; 512])?;
    /// let mut scores = [0f32; 64];
    /// let shapes = session.run_into(&[("image", image.into())], &mut [Buffer::new(&mut scores)])?;
    /// assert_eq!(shapes, [[2, 3]]);
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn run_into(
        &self,
        feed: &[(impl AsRef<str>, Value)],
        buffers: &mut [Buffer],
    ) -> Result<Vec<Vec<usize>>> {
        let (given, wanted) = (buffers.len(), self.outputs.len());
        ensure!(given == wanted, Input, "the model has {wanted} outputs, but {given} buffers were given");
        for (output, Buffer { dtype, .. }) in self.outputs.iter().zip(&*buffers) {
            ensure!(*dtype == output.dtype, Input, "the buffer for output {output} is of {dtype}");
        }
        let mut memory: Vec<_> = buffers.iter_mut().map(|buffer| buffer.memory.reborrow()).collect();
        self.dispatch(self.data(feed)?, |compiled, inputs| compiled.run_into(inputs, &mut memory))
    }

    /// Puts a tensor where the session computes, for an input that many runs share.
    pub fn upload(&self, tensor: &Tensor) -> Result<Value> {
        self.compiled.runner().upload(&tensor.0).map(Value::of)
    }

    /// Brings a tensor from the session's GPU to the host, unless it is there.
    pub fn download(&self, value: &Value) -> Result<Tensor> {
        self.compiled.runner().download(&value.datum()).map(Tensor)
    }

    fn data(&self, feed: &[(impl AsRef<str>, Value)]) -> Result<Vec<Datum>> {
        Ok(self.signature.in_feed_order(feed)?.into_iter().map(Value::datum).collect())
    }

    /// Checks inputs that are in feed order, and picks what was compiled for their sizes.
    fn dispatch<T>(
        &self,
        mut inputs: Vec<Datum>,
        run: impl FnOnce(&Compiled, &[Datum]) -> Result<T>,
    ) -> Result<T> {
        let mut is_as_declared = true;
        for (input, given) in self.inputs().iter().zip(&mut inputs) {
            if let Datum::Host(tensor) = given
                && let Some(rounded) = input.rounded(tensor)
            {
                *tensor = rounded;
            }
            input.check_kind(DType::of(given.dtype()), given.shape())?;
            is_as_declared &= input.differing_axis(given.shape()).is_none();
        }
        if is_as_declared {
            return run(&self.compiled, &inputs);
        }
        self.other_sizes.run(self.inputs(), &inputs, |compiled| run(compiled, &inputs))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs()).field("outputs", &self.outputs).finish()
    }
}
