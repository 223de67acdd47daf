//! Recurrent layers: one product for the inputs of all steps, then one kernel for the recurrence.

use umiak_gpu::Geometry;
use umiak_ir::{Cell, Direction, Node, Result, ensure};

use super::matmul::push_product;
use crate::codegen::{Kernel, templates, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Sink};
use crate::plan::view::{View, row_major};

pub fn lower(planner: &mut Planner, node: &Node, cell: Cell, direction: Direction) -> Result<()> {
    let operands: Vec<_> = node.inputs.iter().map(|&input| planner.view(input)).collect::<Result<_>>()?;
    let (x, w, r, bias) = (&operands[0], &operands[1], &operands[2], &operands[3]);
    let (states, lengths) = operands[4..].split_at(cell.states());
    let (size, gates, real) = (r.shape[2], r.shape[1], widened(x.dtype));
    let shared_bytes = (2 * size + gates) * real.size();
    ensure!(
        shared_bytes <= planner.target.shared_bytes,
        Unsupported,
        "a hidden size of {size} is too large for this GPU"
    );

    let projected = project(planner, x, w)?;
    // Neighbouring threads compute neighbouring gates.
    let r = planner.materialize(Expression::load(r.clone()), &r.shape, &[0, 2, 1])?;
    let (y, last_states) = (node.outputs[0], &node.outputs[1..]);
    let y_view = planner.allocate(x.dtype, &planner.shape(y), &[0, 2, 1, 3])?;
    planner.define(y, y_view.clone());
    let last_states: Vec<_> =
        last_states.iter().map(|&state| planner.row_major_result(state)).collect::<Result<_>>()?;

    let mut kernel = Kernel::new();
    kernel.alias("Element", x.dtype).alias("Real", real).constant("GATES", cell.gates());
    kernel.flag("USES_RELU", cell == Cell::Relu).flag("HAS_LENGTHS", !lengths.is_empty());
    kernel.tensor("projected", &projected).tensor("r", &r).tensor("bias", bias).tensor("y", &y_view);
    // Operands that this kind of layer lacks are stood in for by others, which the kernel does not use as such.
    kernel.tensor("first_hidden", &states[0]).tensor("first_cell", &states[cell.states() - 1]);
    kernel.tensor("last_hidden", &last_states[0]).tensor("last_cell", &last_states[cell.states() - 1]);
    kernel.tensor("lengths", lengths.first().unwrap_or(&bias.permuted(&[0])));
    kernel.int("first_reverses", direction == Direction::Reverse);
    let threads = gates.next_multiple_of(32).min(1024);
    let geometry =
        Geometry { grid: [x.shape[1], direction.count(), 1], threads, shared_bytes, clustered: false };
    planner.push(kernel.finish("rnn", templates!("rnn.cu"), geometry));
    Ok(())
}

/// `x[T, B, I]` times `w[D, gates, I]`, as `[T, B, D, gates]`.
fn project(planner: &mut Planner, x: &View, w: &View) -> Result<View> {
    let (gates, columns) = (w.shape[1], w.shape[0] * w.shape[1]);
    let projected = planner.allocate(widened(x.dtype), &[x.shape[0], x.shape[1], columns], &row_major(3))?;
    if projected.count() > 0 {
        let weights = planner.reshape(w, &[columns, w.shape[2]])?.permuted(&[1, 0]);
        push_product(
            planner,
            Expression::load(x.clone()),
            &x.shape,
            &weights,
            &Sink::plain(projected.clone()),
        )?;
    }
    Ok(projected.split_axis(2, gates))
}
