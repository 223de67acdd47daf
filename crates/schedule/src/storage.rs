//! The buffers of a schedule.

use umiak_ir::{DType, Tensor};

use crate::size::{Size, fixed_extents, product};
use crate::view::{Buffer, View, row_major};

#[derive(Default)]
pub struct Storage {
    pub working: Vec<Working>,
    pub constants: Vec<Constant>,
}

#[derive(Clone, Debug)]
pub struct Working {
    pub dtype: DType,
    pub count: Size,
    pub home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Live only between the tasks that use it.
    Arena,
    /// The caller's row-major tensor at this position among the segment's inputs. Nothing writes to it.
    Input(usize),
    /// The same for an output, which later tasks may also read.
    Output(usize),
}

#[derive(Clone, Debug)]
pub enum Constant {
    Given(Tensor),
    /// Written by one task from earlier constants, as repacked weights are.
    Computed {
        dtype: DType,
        count: usize,
    },
}

impl Working {
    pub fn bytes(&self) -> Size {
        self.count * self.dtype.size()
    }
}

impl Storage {
    /// New dense memory in the arena, whose axes are stored in `order`.
    pub fn allocate(&mut self, dtype: DType, shape: &[Size], order: &[usize]) -> View {
        self.working.push(Working { dtype, count: product(shape), home: Home::Arena });
        View::dense(Buffer::Working(self.working.len() - 1), dtype, shape, order)
    }

    /// The same, but as a constant if its contents are and its shape is fixed and not empty.
    pub fn allocate_for(&mut self, is_constant: bool, dtype: DType, shape: &[Size], order: &[usize]) -> View {
        let count = fixed_extents(&[product(shape)]).map_or(0, |count| count[0]);
        if !is_constant || count == 0 {
            return self.allocate(dtype, shape, order);
        }
        self.constants.push(Constant::Computed { dtype, count });
        View::dense(Buffer::Constant(self.constants.len() - 1), dtype, shape, order)
    }

    pub fn constant(&mut self, tensor: Tensor) -> View {
        let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent.into()).collect();
        let view = View::dense(
            Buffer::Constant(self.constants.len()),
            tensor.dtype(),
            &shape,
            &row_major(shape.len()),
        );
        self.constants.push(Constant::Given(tensor));
        view
    }
}
