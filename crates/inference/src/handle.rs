//! A view of one of a predictor's inputs or outputs.

use std::sync::{Arc, Mutex};

use umiak::{DType, Result, Tensor, TensorInfo};
use umiak_ir::{copy_bytes, element_count, ensure, ensure_room, error};

use crate::lock;

/// Clones see the same data, and may outlive their predictor or be dropped on any thread.
#[derive(Clone)]
pub struct Handle(Arc<Slot>);

struct Slot {
    declared: TensorInfo,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// From the last `reshape`, or that of the last tensor.
    shape: Option<Vec<usize>>,
    data: Data,
    /// Where each sequence starts among the rows, and where the last one ends.
    offsets: Option<Vec<usize>>,
}

#[derive(Default)]
enum Data {
    #[default]
    Absent,
    Tensor(Tensor),
    /// Memory that the caller writes to through a pointer, in words so that it is aligned.
    Lent(DType, Vec<u64>),
}

impl Handle {
    pub(crate) fn new(declared: TensorInfo) -> Self {
        Self(Arc::new(Slot { declared, state: Mutex::default() }))
    }

    /// Its name, type and shape in the model.
    pub fn declared(&self) -> &TensorInfo {
        &self.0.declared
    }

    pub fn name(&self) -> &str {
        &self.0.declared.name
    }

    pub fn dtype(&self) -> DType {
        match &lock(&self.0.state).data {
            Data::Absent => self.0.declared.dtype,
            Data::Tensor(tensor) => tensor.dtype(),
            Data::Lent(dtype, _) => *dtype,
        }
    }

    /// `[0]` before there is any, as in Paddle.
    pub fn shape(&self) -> Vec<usize> {
        lock(&self.0.state).shape.clone().unwrap_or(vec![0])
    }

    /// After an error, the handle holds nothing.
    pub fn reshape(&self, extents: &[i64]) -> Result<()> {
        let shape: Option<Vec<_>> = extents.iter().map(|&extent| usize::try_from(extent).ok()).collect();
        let shape =
            shape.filter(|shape| element_count(shape).is_some_and(|count| count <= isize::MAX as usize / 8));
        if shape.is_none() {
            self.clear();
        }
        let shape =
            shape.ok_or_else(|| error!(Input, "`{}` cannot have the shape {extents:?}", self.name()))?;
        lock(&self.0.state).shape = Some(shape);
        Ok(())
    }

    pub fn set(&self, tensor: Tensor) {
        let mut state = lock(&self.0.state);
        state.shape = Some(tensor.shape().to_vec());
        state.data = Data::Tensor(tensor);
    }

    /// For callers whose copies carry no length: `elements` is told how many bytes the last `reshape` asks for.
    /// After an error, the handle holds no data.
    pub fn copy_from<'a>(
        &self,
        dtype: DType,
        elements: impl FnOnce(usize) -> Result<&'a [u8]>,
    ) -> Result<()> {
        lock(&self.0.state).data = Data::Absent;
        let (shape, length) = self.reshaped(dtype)?;
        self.set(Tensor::from_bytes(dtype, &shape, copy_bytes(elements(length)?)?)?);
        Ok(())
    }

    /// Memory for the shape of the last `reshape`, which each run reads. It lasts until the handle is given other data.
    pub fn lend(&self, dtype: DType) -> Result<*mut u8> {
        let words = self.reshaped(dtype)?.1.div_ceil(size_of::<u64>()).max(1);
        let mut state = lock(&self.0.state);
        let mut memory = match std::mem::take(&mut state.data) {
            Data::Lent(_, memory) => memory,
            _ => Vec::new(),
        };
        ensure_room(words * size_of::<u64>())?;
        memory.resize(words, Default::default());
        let pointer = memory.as_mut_ptr().cast();
        state.data = Data::Lent(dtype, memory);
        Ok(pointer)
    }

    fn reshaped(&self, dtype: DType) -> Result<(Vec<usize>, usize)> {
        let shape = lock(&self.0.state).shape.clone();
        let shape = shape.ok_or_else(|| error!(Input, "reshape `{}` before giving it data", self.name()))?;
        let length = shape.iter().product::<usize>() * dtype.size();
        Ok((shape, length))
    }

    /// The data, under the present shape.
    pub fn get(&self) -> Result<Tensor> {
        let (name, state) = (self.name(), lock(&self.0.state));
        let shape = state.shape.as_deref().unwrap_or_default();
        let misfit = || {
            error!(Input, "`{name}` was reshaped to {shape:?}, which its data does not fill").with_input(name)
        };
        let length = |dtype: DType| shape.iter().product::<usize>() * dtype.size();
        match &state.data {
            Data::Absent => Err(error!(
                Runtime,
                "`{name}` holds no data: an input needs a copy first, and an output a run that succeeded"
            )),
            Data::Tensor(tensor) if tensor.shape() == shape => Ok(tensor.clone()),
            Data::Tensor(tensor) if tensor.bytes().len() == length(tensor.dtype()) => {
                Tensor::from_bytes(tensor.dtype(), shape, copy_bytes(tensor.bytes())?)
            }
            Data::Tensor(_) => Err(misfit()),
            Data::Lent(dtype, memory) => {
                let bytes = bytemuck::cast_slice(memory).get(..length(*dtype)).ok_or_else(misfit)?;
                Tensor::from_bytes(*dtype, shape, copy_bytes(bytes)?)
            }
        }
    }

    /// Where the data is, for reading until the handle gets other data, and how many elements it has.
    pub fn address(&self) -> Result<(*const u8, usize)> {
        let tensor = self.get()?;
        let count = tensor.shape().iter().product();
        if let Data::Lent(_, memory) = &lock(&self.0.state).data {
            return Ok((memory.as_ptr().cast(), count));
        }
        let address = tensor.bytes().as_ptr();
        self.set(tensor);
        Ok((address, count))
    }

    /// Paddle's LoD: no levels for an ordinary tensor, and one for sequences.
    pub fn lod(&self) -> Vec<Vec<usize>> {
        Vec::from_iter(lock(&self.0.state).offsets.clone())
    }

    /// After an error, the handle holds nothing.
    pub fn set_lod(&self, mut levels: Vec<Vec<usize>>) -> Result<()> {
        if levels.len() > 1 {
            self.clear();
        }
        ensure!(
            levels.len() <= 1,
            Unsupported,
            "`{}` is given nested sequences, which Umiak lacks",
            self.name()
        );
        lock(&self.0.state).offsets = levels.pop();
        Ok(())
    }

    pub(crate) fn clear(&self) {
        *lock(&self.0.state) = State::default();
    }
}
