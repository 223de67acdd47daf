//! Small tensors that the host knows before a run, because they follow from shapes.

use umiak_ir::{DType, Tensor};

use crate::size::{Size, Sizes, encode};

#[derive(Clone, Debug)]
pub struct Known {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Integers stand for themselves, and floats for the bits of their float64.
    pub elements: Vec<Size>,
}

impl Known {
    pub fn of(tensor: &Tensor) -> Self {
        let elements = encode(tensor).into_iter().map(Size::from).collect();
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), elements }
    }

    pub fn integer(value: Size) -> Self {
        Self { dtype: DType::I64, shape: Vec::new(), elements: vec![value] }
    }

    /// The tensor, if it is the same at every input size.
    pub fn fixed(&self) -> Option<Tensor> {
        let elements: Option<Vec<_>> = self.elements.iter().map(|element| element.fixed()).collect();
        Some(decode(self.dtype, &self.shape, &elements?))
    }

    pub fn at(&self, sizes: &Sizes) -> Tensor {
        let elements: Vec<_> = self.elements.iter().map(|&element| sizes.get(element)).collect();
        decode(self.dtype, &self.shape, &elements)
    }
}

pub(crate) fn decode(dtype: DType, shape: &[usize], elements: &[i64]) -> Tensor {
    if dtype.is_float() {
        Tensor::new(shape, elements.iter().map(|&bits| f64::from_bits(bits as u64)).collect()).cast(dtype)
    } else {
        Tensor::new(shape, elements.to_vec()).cast(dtype)
    }
}
