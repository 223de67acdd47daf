//! Results that are written straight to where a permutation, or slices and concatenations, would move them.

use rustc_hash::FxHashSet;
use umiak_ir::{Node, Op, Tensor, Value};

use super::state::State;
use crate::expression::{Expression, Function, Sink};
use crate::size::Size;
use crate::view::View;

/// The widest vector that a kernel stores. Its lanes share one displacement.
const LANES: usize = 8;
/// Rows of a pool, and the places in a shared one, start at multiples of this many elements.
const ROW_ALIGNMENT: usize = 16;

/// The sink of the `op` that makes `value`, if its readers only move it and can be spared that.
pub fn sink(
    state: &mut State,
    op: &Op,
    value: Value,
    expression: &Expression,
    order: &[usize],
) -> Option<Sink> {
    let region = state.region;
    let has_vectors_along_last_axis = match *op {
        Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } => {
            axis + 1 == order.len() && order[axis] == axis
        }
        _ => matches!(op, Op::Conv { .. } | Op::MatMul | Op::Pool { .. }),
    };
    (region.abilities.displaced_stores && has_vectors_along_last_axis && !region.is_output(value))
        .then_some(())?;
    let (destination, axis, shifts) =
        permuted(state, value, order).or_else(|| pooled(state, value, order))?;
    let mut expression = expression.clone();
    if shifts.iter().any(|&shift| shift != 0) {
        let table = state.storage.constant(Tensor::vector(&shifts)).aligned(axis, &destination.shape);
        expression = expression.combined(Function::Displace, Expression::load(table));
    }
    Some(Sink { expression, destination })
}

/// A view, one of its axes, and how far from its place in that view each index of that axis is stored.
type Displaced = (View, usize, Vec<i32>);

fn permuted(state: &mut State, value: Value, order: &[usize]) -> Option<Displaced> {
    let (graph, reader) = (state.graph, state.region.sole_reader(value)?);
    let Op::Gather { axis } = reader.op else { return None };
    let sources = graph.constant_ints(reader.inputs[1]).filter(|_| graph.rank(reader.inputs[1]) == 1)?;
    let mut places = vec![None; graph.known_extent(value, axis).filter(|&extent| extent == sources.len())?];
    for (place, source) in (0i64..).zip(sources) {
        *places.get_mut(usize::try_from(source).ok()?)? = Some(place);
    }
    let places: Vec<_> = places.into_iter().collect::<Option<_>>()?;
    (order.last() != Some(&axis) && !state.region.is_output(reader.output())).then_some(())?;

    let whole = state.storage.allocate(graph.dtype(value), &state.shape(value), order);
    let stride = whole.strides[axis].fixed().filter(|&stride| (stride as usize).is_multiple_of(LANES))?;
    let shifts = places.into_iter().map(|place| i32::try_from(place * stride).ok()).collect::<Option<_>>()?;
    state.define(reader.output(), whole.clone());
    let mut destination = whole;
    destination.strides[axis] = 0.into();
    Some((destination, axis, shifts))
}

/// A slice of whole vectors.
struct Piece {
    value: Value,
    start: usize,
    count: usize,
}

/// The slices along `axis` that `value` is cut into, in order, if nothing else reads it.
fn pieces(state: &State, value: Value, axis: usize) -> Option<Vec<Piece>> {
    let (graph, mut pieces) = (state.graph, Vec::new());
    for reader in state.region.readers(value) {
        let mut start = match &reader.op {
            Op::Split { axis: own } if *own == axis => 0,
            Op::Slice { axes } if axes == &[axis] && graph.uniform_value(reader.inputs[3]) == Some(1.0) => {
                usize::try_from(graph.constant_ints(reader.inputs[1])?[0]).ok()?
            }
            _ => return None,
        };
        for &value in &reader.outputs {
            let count = width(state, value, axis)?;
            pieces.push(Piece { value, start, count });
            start += count;
        }
    }
    pieces.sort_by_key(|piece| piece.start);
    let end = pieces.iter().try_fold(0, |end, piece| (piece.start == end).then_some(end + piece.count));
    (end == Some(width(state, value, axis)?)).then_some(pieces)
}

fn width(state: &State, value: Value, axis: usize) -> Option<usize> {
    state.graph.known_extent(value, axis).filter(|&count| count > 0 && count.is_multiple_of(LANES))
}

/// The concatenation of whole vectors that takes `piece`, and where in it.
fn taker<'a>(state: &State<'a>, piece: Value, axis: usize) -> Option<(&'a Node, usize)> {
    let takes = |node: &&&Node| {
        node.op == Op::Concat { axis }
            && !state.region.is_output(node.output())
            && node.inputs.iter().all(|&part| width(state, part, axis).is_some())
    };
    let concat = *state.region.readers(piece).iter().find(takes)?;
    let before = concat.inputs.iter().take_while(|&&part| part != piece);
    Some((concat, before.filter_map(|&part| width(state, part, axis)).sum()))
}

/// Pieces can go to different concatenations if those lie side by side in one buffer, their pool.
fn pooled(state: &mut State, value: Value, order: &[usize]) -> Option<Displaced> {
    let axis = *order.last()?;
    let own = pieces(state, value, axis)?;
    own.iter().find_map(|piece| taker(state, piece.value, axis))?;
    let home = |state: &State, piece: &Piece| {
        taker(state, piece.value, axis).map_or((piece.value, 0), |(concat, start)| (concat.output(), start))
    };
    if own.iter().all(|piece| state.reservation(home(state, piece).0).is_none()) {
        reserve_pool(state, value, order);
    }
    let mut places = Vec::new();
    for piece in &own {
        let (whole, start) = home(state, piece);
        places.push(state.reservation(whole)?.sliced(axis, start, piece.count));
    }
    let mut destination = places[0].clone();
    let mut shifts = Vec::new();
    for (piece, place) in own.iter().zip(&places) {
        let is_pooled = place.buffer == destination.buffer && place.strides[axis].is(1);
        let shift = place.offset.fixed()? - destination.offset.fixed()? - piece.start as i64;
        shifts.extend(std::iter::repeat_n(i32::try_from(shift).ok().filter(|_| is_pooled)?, piece.count));
    }
    for (piece, place) in own.iter().zip(places) {
        state.define(piece.value, View { shape: state.shape(piece.value), ..place });
    }
    destination.shape = state.shape(value);
    Some((destination, axis, shifts))
}

/// Reserves a place for the pieces of `first`, and for those of every value that shares a concatenation with them.
fn reserve_pool(state: &mut State, first: Value, order: &[usize]) {
    let axis = order[order.len() - 1];
    let (mut sources, mut seen, mut homes) = (vec![first], FxHashSet::from_iter([first]), Vec::new());
    let mut is_shared = false;
    while let Some(source) = sources.pop() {
        for piece in pieces(state, source, axis).into_iter().flatten() {
            is_shared |= source != first;
            let concat = taker(state, piece.value, axis).map(|(concat, _)| concat);
            let home = concat.map_or(piece.value, Node::output);
            if state.reservation(home).is_none() && !state.is_defined(home) && seen.insert(home) {
                homes.push(home);
                let parts = concat.into_iter().flat_map(|concat| &concat.inputs);
                let cuts = parts.filter_map(|&part| state.region.producer(part));
                let cuts = cuts.filter(|node| matches!(node.op, Op::Slice { .. } | Op::Split { .. }));
                sources.extend(cuts.map(|node| node.inputs[0]).filter(|&source| seen.insert(source)));
            }
        }
    }
    // Without gaps, a lone value often needs no displacement at all.
    let alignment = if is_shared { ROW_ALIGNMENT } else { LANES };
    let room = |state: &State, home| width(state, home, axis).unwrap_or(0).next_multiple_of(alignment);
    let mut shape = state.shape(first);
    let columns: usize = homes.iter().map(|&home| room(state, home)).sum();
    shape[axis] = columns.next_multiple_of(ROW_ALIGNMENT).into();
    let (pool, mut start) = (state.storage.allocate(state.graph.dtype(first), &shape, order), 0);
    for home in homes {
        state.reserve(home, View { shape: state.shape(home), offset: Size::from(start), ..pool.clone() });
        start += room(state, home);
    }
}
