//! The code of each part of a resident loop.

use umiak_ir::{Class, DType, Op, Reduction, Result};
use umiak_schedule::{Expression, Sink, Size, View, product, row_major, widened};

use super::writer::{THREADS, Writer, count, settled};
use crate::emit::emitter::{at_least_32_bits, float_bits, stored_type};
use crate::emit::indexing::{Addressing, combination};
use crate::loops::{Job, Part};

/// The code of a part, which finds its thread's number in `thread`, and how many threads it can use.
type Code = (String, Size);

/// Small parts get warps of their own, so that they run side by side.
pub fn round(w: &mut Writer, parts: &[Part]) -> Result<String> {
    let (mut text, mut first_thread) = (String::new(), 0);
    for part in parts {
        w.parts += 1;
        let (code, threads) = spell(w, part).map_err(|error| part.blame(error))?;
        text += &format!("  {{ // {}\n  u32 thread = thread_from({first_thread});\n{code}  }}\n", part.work);
        let threads = threads.fixed().map_or(THREADS / 4, |threads| (threads as usize).min(THREADS));
        first_thread = (first_thread + threads.next_multiple_of(32)) % THREADS;
    }
    Ok(text)
}

fn spell(w: &mut Writer, part: &Part) -> Result<Code> {
    let (sink, destination) = (&part.sink, &part.sink.destination);
    Ok(match &part.work {
        Job::Pointwise => map(w, sink, "0"),
        Job::Literal => {
            let (known, name) = (part.operands[0].known(), w.new_field());
            w.e.elements(&name, known.dtype, &known.elements);
            map(w, sink, &format!("p.{name}[index]"))
        }
        &Job::Fold { kind, is_spread } => fold(w, part, kind, is_spread),
        Job::Exchange => {
            let (code, offset) = (w.evaluate(&sink.expression), w.offset(destination));
            let (to, slot) = (w.address(destination, &offset), w.slot_type(destination));
            each(w, &destination.shape, true, &format!("{code}    exchange.send({to}, {slot}(value));\n"))
        }
        &Job::Save { advance } => save(w, sink, advance),
        Job::Operator(op) if op.class() == Class::Reduction => rows(w, part, op),
        Job::Operator(op) if op.class() == Class::Scatter => scatter(w, part, op)?,
        Job::Operator(Op::Concat { axis }) => concat(w, part, *axis),
        Job::Operator(Op::Range) => {
            let [start, step] = [0, 2].map(|operand| part.operands[operand].known());
            let [start, step] = [start, step].map(|known| w.element(known.dtype, known.elements[0]));
            map(w, sink, &format!("{start} + c0 * {step}"))
        }
        Job::Operator(Op::OneHot(_)) => {
            let indices = part.operands[0].view();
            let index = w.load_here(indices);
            map(w, sink, &format!("{index} == c{}", indices.rank()))
        }
        Job::Operator(op) => {
            let addressing = Addressing::new(op, part, &destination.shape)?;
            let offset = addressed(w, &addressing);
            let head = w.load(&addressing.x, &offset);
            map(w, sink, &head)
        }
    })
}

/// The first of `count` results that this block computes, and the end of them.
fn range(w: &mut Writer, count: Size, is_spread: bool) -> String {
    let count = w.number(count);
    if is_spread {
        format!("share_start({count}, blockIdx.y), share_start({count}, blockIdx.y + 1)")
    } else {
        format!("0, {count}")
    }
}

/// Runs `code` at each position in `shape`, whose row-major number is `index`.
fn each(w: &mut Writer, shape: &[Size], is_spread: bool, code: &str) -> Code {
    let shape = settled(shape);
    let (count, coordinates) = (product(&shape), w.coordinates("index", &shape, &row_major(shape.len())));
    let code = format!(
        "  each(thread, {}, [&](u32 index) {{\n{coordinates}{code}  }});\n",
        range(w, count, is_spread)
    );
    (code, if is_spread { count.div_ceil(w.resident.blocks) } else { count })
}

fn map(w: &mut Writer, sink: &Sink, head: &str) -> Code {
    let code = format!("    auto head = {head};\n{}", w.finish(sink));
    each(w, &sink.destination.shape, false, &code)
}

fn save(w: &mut Writer, Sink { expression, destination }: &Sink, advance: Size) -> Code {
    let mut code = w.evaluate(expression);
    if w.e.checks_overflow && destination.dtype == DType::F16 {
        code += &format!("    {}.note_overflow(overflows_half(value));\n", w.check());
    }
    let offset = format!("trip * {} + index", w.number(advance));
    code += &format!("    *{} = {}(value);\n", w.address(destination, &offset), w.slot_type(destination));
    let (code, threads) = each(w, &destination.shape, false, &code);
    (format!("  if (blockIdx.y == BLOCKS - 1)\n{code}"), threads)
}

fn concat(w: &mut Writer, part: &Part, axis: usize) -> Code {
    let (mut text, mut first) = (String::new(), Size::from(0));
    for operand in &part.operands {
        let extent = operand.shape()[axis];
        let sink = Sink {
            expression: operand.source(),
            destination: part.sink.destination.sliced(axis, first, extent),
        };
        text += &map(w, &sink, "0").0;
        text += "  thread = (thread + THREADS / 2) % THREADS;\n";
        first = first + extent;
    }
    (text, THREADS.into())
}

/// The offset in `addressing.x` that the index at the coordinates points at.
fn addressed(w: &mut Writer, addressing: &Addressing) -> String {
    let (mut offset, indexed) = (w.offset(&addressing.x), &addressing.indexed);
    for axis in 0..indexed.rank() {
        let entry =
            format!("{} + {}", w.offset(&addressing.indices), w.number(addressing.entry_stride * axis));
        let index = w.load(&addressing.indices, &entry);
        let [extent, stride] = [indexed.shape[axis], indexed.strides[axis]].map(|size| w.number(size));
        offset += &format!(" + {}.resolve({index}, {extent}) * {stride}", w.check());
    }
    offset
}

/// Updates that may meet in one element are made by one thread, in order.
fn scatter(w: &mut Writer, part: &Part, op: &Op) -> Result<Code> {
    let (_, combined) = combination(op);
    let updates = part.operands[2].view();
    let (addressing, shape) = (Addressing::new(op, part, &updates.shape)?, settled(&updates.shape));
    let (serial, parallel): (Vec<_>, Vec<_>) =
        (0..shape.len()).partition(|&axis| addressing.x.strides[axis].is(0));
    let (outer, inner) = (w.coordinates("index", &shape, &parallel), w.coordinates("turn", &shape, &serial));
    let (threads, turns) = (count(&shape, &parallel), w.number(count(&shape, &serial)));
    let offset = addressed(w, &addressing);
    let (target, update) = (w.address(&addressing.x, &offset), w.load_here(updates));
    let code = format!(
        "  each(thread, 0, {}, [&](u32 index) {{\n{outer}    for (u32 turn = 0; turn < {turns}; turn++) {{\n{inner}\
         \x20   auto target = {target};\n    {} a = *target, b = {update};\n    *target = {combined};\n    }}\n  }});\n",
        w.number(threads),
        w.slot_type(&addressing.x),
    );
    Ok((code, threads))
}

/// Softmax, the norms and the position of an extreme, with a warp for each row.
fn rows(w: &mut Writer, part: &Part, op: &Op) -> Code {
    let (x, shape, mut sink) =
        (part.operands[0].source(), settled(&part.operands[0].shape()), part.sink.clone());
    let (cols, call) = match *op {
        Op::Softmax { axis } => (vec![axis], "softmax<false>(store)".into()),
        Op::LogSoftmax { axis } => (vec![axis], "softmax<true>(store)".into()),
        Op::LayerNorm { axis, epsilon } | Op::RmsNorm { axis, epsilon } => {
            let epsilon = w.element(DType::F32, float_bits(epsilon).into());
            let subtracts_mean = matches!(op, Op::LayerNorm { .. });
            (Vec::from_iter(axis..shape.len()), format!("normalize<{subtracts_mean}>(store, {epsilon})"))
        }
        Op::ArgExtreme { largest, axis, keep_axis } => {
            if !keep_axis {
                sink.expression = sink.expression.map_views(|view| view.with_unit_axis(axis));
                sink.destination = sink.destination.with_unit_axis(axis);
            }
            (vec![axis], format!("find_extreme<{largest}>(store)"))
        }
        _ => unreachable!("{} has no part", op.name()),
    };
    let rows: Vec<_> = (0..shape.len()).filter(|axis| !cols.contains(axis)).collect();
    let (row_count, col_count) = (count(&shape, &rows), count(&shape, &cols));
    let batch = col_count.fixed().map_or(8, |cols| (cols as usize).div_ceil(32).min(8));
    let (of_row, of_col) = (w.coordinates("row", &shape, &rows), w.coordinates("col", &shape, &cols));
    let (number, load, store) = (stored_type(at_least_32_bits(x.dtype())), w.evaluate(&x), w.finish(&sink));
    let code = format!(
        "  for (u32 row = thread / 32; row < {}; row += THREADS / 32) {{\n{of_row}\
         \x20   auto load = [&](u32 col) {{\n{of_col}{load}    return {number}(value);\n    }};\n\
         \x20   auto store = [&](u32 col, auto head) {{\n{of_col}{store}    }};\n\
         \x20   row_of<{batch}>({}, load).{call};\n  }}\n",
        w.number(row_count),
        w.number(col_count),
    );
    (code, row_count * 32)
}

/// The widest vectors along `axis` that suit every view that is contiguous along it.
fn widest_lanes(terms: &Expression, extent: Size, axis: usize) -> usize {
    let suits = |&lanes: &usize| {
        let suits_view = |view: &View| !view.strides[axis].is(1) || view.has_vectors(axis, lanes);
        extent.is_multiple_of(lanes) && terms.views().all(suits_view)
    };
    [4, 2].into_iter().find(suits).unwrap_or(1)
}

fn fold(w: &mut Writer, part: &Part, kind: Reduction, is_spread: bool) -> Code {
    let (terms, shape, results) =
        (part.operands[0].source(), settled(&part.operands[0].shape()), &part.sink.destination);
    let (kept, folded) = (row_major(results.rank()), Vec::from_iter(results.rank()..shape.len()));
    let last = shape.len() - 1;
    let lanes = widest_lanes(&terms, shape[last], last);
    let steps = count(&shape, &folded) / lanes;
    // A thread takes about four steps, unless a group would then read less than a cache line at a time.
    let group = steps.div_ceil(4).max(steps.min(16)).next_power_of_two().min(32).pin() as usize;
    // The results of a tile share their loads of a product's first factor. Tiles must leave most threads with work.
    let sharers = if is_spread { w.resident.blocks } else { 1 };
    let width = kept.last().and_then(|&axis| shape[axis].fixed()).unwrap_or(1) as usize;
    let is_worthwhile =
        |&tile: &usize| width.is_multiple_of(tile) && width / sharers / tile * group >= THREADS * 3 / 4;
    let tile = [4, 2].into_iter().find(is_worthwhile).unwrap_or(1);

    let mut code =
        w.coordinates("first", &shape, &kept) + &w.coordinates(&format!("step * {lanes}"), &shape, &folded);
    code += &format!("    UNROLL for (int result = 0; result < {tile}; result++) {{\n");
    let mut loads = Vec::new();
    for (index, view) in terms.views().enumerate() {
        let offset = w.offset(view);
        loads.push(if lanes > 1 && view.strides[last].is(1) {
            let (slot, address) = (w.slot_type(view), w.address(view, &offset));
            code += &format!("    Pack<{slot}, {lanes}> pack{index};\n    pack{index}.load({address});\n");
            format!("pack{index}.wide(lane)")
        } else {
            let offset = format!("{offset} + lane * {}", w.number(view.strides[last]));
            w.load(view, &offset)
        });
    }
    code += &format!("    UNROLL for (int lane = 0; lane < {lanes}; lane++) {{\n{}", w.terms(&terms, loads));
    code += "    totals[result] = combine(totals[result], value);\n    }\n";
    if tile > 1 {
        code += &format!("    c{}++;\n", results.rank() - 1);
    }

    let (own, number) = (stored_type(widened(results.dtype)), w.slot_type(results));
    let (identity, combined) = match kind {
        Reduction::Sum | Reduction::Mean => ("0".into(), "a + b"),
        Reduction::Prod => ("1".into(), "a * b"),
        Reduction::Max => (format!("lowest<{own}>()"), "larger(a, b)"),
        Reduction::Min => (format!("highest<{own}>()"), "smaller(a, b)"),
    };
    let result_count = count(&shape, &kept);
    let (range, steps, to) = (range(w, result_count, is_spread), w.number(steps), w.address(results, "0"));
    let code = format!(
        "  auto combine = []({number} a, {number} b) {{ return {combined}; }};\n\
         \x20 fold<{group}, {tile}>(thread, {range}, {steps}, {to}, {number}({identity}), combine, \
         [&](u32 first, u32 step, {number}* totals) {{\n{code}    }}\n  }});\n"
    );
    (code, result_count.div_ceil(sharers * tile) * group)
}
