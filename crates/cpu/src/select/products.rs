//! Matrix products, attention and recurrent layers.

use umiak_ir::{Cell, DType, Direction, Result, Tensor};
use umiak_simd::{Kernels, MOST_LANES};

use super::selector::{Operand, Selector, Task, or_decline};
use crate::bound::View;
use crate::kernels::{Attention, BatchedProduct, Filters, Layout, Panels, Product, Recurrent};
use crate::memory::Slabs;
use crate::pointwise::Fusion;
use crate::space::Space;
use crate::weights::Form;

/// An int32 holds the sum of this many products of levels, even with 128 added to one factor.
const MOST_INTEGER_STEPS: usize = 1 << 16;

/// How a product's operands are multiplied.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    pub fusion: Fusion,
    /// Levels that do not fill words are multiplied as floats.
    pub is_integer: bool,
}

impl Arithmetic {
    /// Each result sums `taps` runs of `run` neighbouring elements.
    pub fn of(task: &Task, run: usize, taps: usize) -> Self {
        let is_levels = task.operands[0].source.dtype() == DType::I8;
        Self {
            fusion: if is_levels { Fusion::Scaled } else { Fusion::Residual },
            is_integer: is_levels && run.is_multiple_of(4) && run * taps <= MOST_INTEGER_STEPS,
        }
    }

    /// `offsets` and `column_stride` are those of [`Filters`].
    pub fn pack(
        self,
        simd: &Kernels,
        weights: &Tensor,
        (offsets, column_stride): (Vec<usize>, usize),
        groups: usize,
        slabs: &mut Slabs,
    ) -> Result<Panels> {
        let layout = Layout::of_floats(simd, offsets.len(), weights.len() / offsets.len(), groups);
        if self.is_integer {
            Panels::of_levels(
                simd,
                layout,
                &Filters { values: &weights.values(), offsets, column_stride },
                slabs,
            )
        } else {
            Panels::of_floats(
                layout,
                &Filters { values: &weights.values(), offsets, column_stride },
                &[0],
                slabs,
            )
        }
    }
}

pub fn matrix_product(selector: &mut Selector, task: &Task) -> Result<Option<()>> {
    let ([left, right], sink, simd) = ([&task.operands[0], &task.operands[1]], &task.sink, selector.simd);
    let (batch, &[rows, columns]) = or_decline!(sink.destination.shape.split_last_chunk());
    let (depth, last) = (left.shape[left.shape.len() - 1], batch.len() + 1);
    let (space, left_shape) =
        (Space::with_columns(&sink.destination.shape, &[last]), [batch, &[rows, depth]].concat());
    let input = left.source.clone().map_views(|view| view.broadcast(&left_shape));

    if right.shape.iter().product::<usize>() == depth * columns && selector.constants.hold(&right.source) {
        let arithmetic = Arithmetic::of(task, depth, 1);
        let weights = selector.packed(
            right,
            Form::Matrix { is_integer: arithmetic.is_integer },
            |weights, slabs| {
                arithmetic.pack(simd, weights, ((0..depth).map(|step| step * columns).collect(), 1), 1, slabs)
            },
        )?;
        let epilogue = or_decline!(selector.epilogue(sink, &space, arithmetic.fusion));
        let input_space = Space::with_columns(&left_shape, &[last]);
        selector.push(
            or_decline!(Product::of_matrix(simd, &input, &input_space, weights, epilogue)),
            &input,
            &[],
            sink,
        );
        return Ok(Some(()));
    }

    let mut right = right.clone();
    if right.source.dtype() != DType::F32 {
        let order = right.source.order(right.shape.len());
        right = selector.stored(&Operand { source: right.source.scaled(1.0), shape: right.shape }, &order)?;
    }
    let right = or_decline!(right.source.as_view()).broadcast(&[batch, &[depth, columns]].concat());
    let epilogue = or_decline!(selector.epilogue(sink, &space, Fusion::Residual));
    selector.push(
        or_decline!(BatchedProduct::new(simd, &input, &left_shape, &right, epilogue)),
        &input,
        &[right],
        sink,
    );
    Ok(Some(()))
}

pub fn attention(selector: &mut Selector, task: &Task, scale: f32) -> Option<()> {
    let shape = &task.sink.destination.shape;
    let scores = [shape[2], task.operands[1].shape[2]];
    let spread = |(position, operand): (usize, &Operand)| {
        let matrix = if position < 3 { &operand.shape[2..] } else { &scores };
        Some(operand.source.as_view()?.broadcast(&[&shape[..2], matrix].concat()))
    };
    let views: Vec<View> = task.operands.iter().enumerate().map(spread).collect::<Option<_>>()?;
    let epilogue = selector.epilogue(&task.sink, &Space::with_columns(shape, &[3]), Fusion::None)?;
    let kernel =
        Attention::new(selector.simd, [&views[0], &views[1], &views[2]], views.get(3), scale, epilogue)?;
    selector.push(kernel, &task.operands[0].source, &views[1..], &task.sink);
    Some(())
}

pub fn recurrent(
    selector: &mut Selector,
    task: &Task,
    cell: Cell,
    direction: Direction,
) -> Result<Option<()>> {
    let (simd, [input, weights @ .., biases]) =
        (selector.simd, or_decline!(task.operands.first_chunk::<4>()));
    if !task.operands[1..4].iter().all(|operand| selector.constants.hold(&operand.source)) {
        return Ok(None);
    }
    let pack = |weights: &Operand| {
        let [directions, gates, depth] = [0, 1, 2].map(|axis| weights.shape[axis]);
        selector.packed(weights, Form::Recurrent, |weights, slabs| {
            let filters =
                Filters { values: &weights.values(), offsets: (0..depth).collect(), column_stride: depth };
            let shifts: Vec<_> = (0..directions).map(|pass| pass * gates * depth).collect();
            Panels::of_floats(Layout::of_floats(simd, depth, gates, 1), &filters, &shifts, slabs)
        })
    };
    let mut biases = selector.constants.evaluate(&biases.source, &biases.shape)?.to_f32s();
    biases.resize(biases.len() + MOST_LANES, 0.0);
    let views: Vec<View> =
        or_decline!(task.operands[4..].iter().map(|operand| operand.source.as_view().cloned()).collect());
    let layer = Recurrent {
        cell,
        direction,
        weights: [pack(&weights[0])?, pack(&weights[1])?],
        biases,
        initial: views[..cell.states()].to_vec(),
        lengths: views.get(cell.states()).cloned(),
        results: [&task.sink.destination].into_iter().chain(&task.others).cloned().collect(),
    };
    let kernel = or_decline!(layer.reading(&input.source, &input.shape));
    selector.push(kernel, &input.source, &views, &task.sink).writes.extend_from_slice(&task.others);
    Ok(Some(()))
}
