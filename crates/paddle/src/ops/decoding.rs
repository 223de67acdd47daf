//! From per-step scores or tokens to label sequences.

use umiak_ir::{Builder, DType, LoopStep, Op, Reduction, Result, Tensor, Value, ensure, operands};

use super::rows::{Selection, Sequences, count_true, largest_count, positions, within_lengths};
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi("viterbi_decode", "input transition length -> scores path", viterbi_decode),
    Operator::new("crf_decoding", "emission transition label length -> viterbi_path", crf_decoding),
    Operator::multi("ctc_align", "input input_length -> output output_length", ctc_align),
];

/// The scores of moving between tags.
struct Transitions {
    /// `[from, to]`
    between: Value,
    /// For the first tag and for the last.
    ends: Option<(Value, Value)>,
}

/// The path is as long as the longest sequence.
fn viterbi_decode(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (between, lengths) = (op.input("transition")?, b.cast(op.input("length")?, DType::I64)?);
    let ends = match op.attr_or("include_bos_eos_tag", true)? {
        true => Some((b.gather(between, -1, 0)?, b.gather(between, -2, 0)?)),
        false => None,
    };
    let lengths = b.flatten(lengths)?;
    let (scores, path) = best_path(b, op.input("input")?, &Transitions { between, ends }, lengths)?;
    let (by_step, longest) = (b.transpose_matrix(path)?, largest_count(b, lengths, 0)?);
    let by_step = b.trim(by_step, longest)?;
    Ok(vec![("scores", scores), ("path", b.transpose_matrix(by_step)?)])
}

/// With labels, it gives 1 where the best path agrees with them and 0 elsewhere.
fn crf_decoding(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (emissions, table) = (op.input("emission")?, op.input("transition")?);
    let ends = Some((b.gather(table, 0, 0)?, b.gather(table, 1, 0)?));
    let transitions = Transitions { between: b.slice(table, 0, 2, i64::MAX)?, ends };
    let (path, is_inside) = if let Some(lengths) = op.optional_input("length")? {
        let (lengths, steps) = (b.cast(lengths, DType::I64)?, b.extent(emissions, 1)?);
        let lengths = b.flatten(lengths)?;
        (best_path(b, emissions, &transitions, lengths)?.1, within_lengths(b, lengths, steps)?)
    } else {
        let (sequences, zero) = (Sequences::of(op, "emission")?, b.scalar(b.dtype(emissions), 0));
        let (padded, lengths) = (sequences.pad(b, emissions, None, zero)?, sequences.lengths(b)?);
        let (_, path) = best_path(b, padded, &transitions, lengths)?;
        let path = sequences.unpad(b, path, emissions)?;
        (b.unsqueeze(path, &[1])?, b.scalar(DType::Bool, 1))
    };
    let Some(labels) = op.optional_input("label")? else { return Ok(path) };
    let labels = b.reshape_like(labels, path)?;
    let agrees = b.equal(labels, path)?;
    let agrees = b.and(agrees, is_inside)?;
    b.cast(agrees, DType::I64)
}

/// Viterbi's algorithm on emissions `[B, T, tags]`: the best score `[B]`, and its tags `[B, T]`, which
/// are zero past each length.
fn best_path(
    b: &mut Builder,
    emissions: Value,
    transitions: &Transitions,
    lengths: Value,
) -> Result<(Value, Value)> {
    ensure!(
        b.rank(emissions) == 3,
        Model,
        "the emissions must be [batch, steps, tags], not {}",
        b.ty(emissions)
    );
    let (steps, tags, always) =
        (b.extent(emissions, 1)?, positions(b, emissions, 2)?, b.scalar(DType::Bool, 1));
    let (first, length_column) = (b.gather(emissions, 0, 1)?, b.unsqueeze(lengths, &[1])?);
    let first = transitions.ends.map_or(Ok(first), |(start, _)| b.add(first, start))?;
    let arrivals = b.transpose_matrix(transitions.between)?;
    let best_of = Op::ArgExtreme { largest: true, axis: 2, keep_axis: false };

    // The first step, and those past a sequence's end, change nothing and point back to the same tag.
    let forward = b.repeat(Some(steps), always, &[first], |b, step, carried| {
        let (is_later, is_inside) = (b.greater(step, 0)?, b.less(step, length_column)?);
        let (is_active, so_far) = (b.and(is_later, is_inside)?, b.unsqueeze(carried[0], &[1])?);
        let routes = b.add(so_far, arrivals)?;
        let (best, sources) =
            (b.reduce(Reduction::Max, routes, &[2], false)?, b.op(best_of.clone(), &[routes])?);
        let emitted = b.gather(emissions, step, 1)?;
        let extended = b.add(best, emitted)?;
        let (scores, sources) =
            (b.select(is_active, extended, carried[0])?, b.select(is_active, sources, tags)?);
        Ok(LoopStep {
            condition: always,
            carried: vec![b.reshape_like(scores, carried[0])?],
            scanned: vec![sources],
        })
    })?;
    let mut totals = forward[0];
    if let Some((_, stop)) = transitions.ends {
        let (has_steps, stopped) = (b.greater(length_column, 0)?, b.add(totals, stop)?);
        totals = b.select(has_steps, stopped, totals)?;
    }

    let last_tags = b.op(Op::ArgExtreme { largest: true, axis: 1, keep_axis: true }, &[totals])?;
    let sources = b.reverse(forward[1], &[0])?;
    let backward = b.repeat(Some(steps), always, &[last_tags], |b, step, carried| {
        let sources = b.gather(sources, step, 0)?;
        let earlier = b.gather_elements(sources, carried[0], 1)?;
        Ok(LoopStep {
            condition: always,
            carried: vec![earlier],
            scanned: vec![b.squeeze(carried[0], &[1])?],
        })
    })?;
    let path = b.reverse(backward[1], &[0])?;
    let (path, is_inside) = (b.transpose_matrix(path)?, within_lengths(b, lengths, steps)?);
    Ok((b.reduce(Reduction::Max, totals, &[1], false)?, b.select(is_inside, path, 0)?))
}

/// Removes blanks and, if asked, repeats from a CTC model's best tokens.
fn ctc_align(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (tokens, padding) = (op.input("input")?, op.attr_or("padding_value", 0i64)?);
    let Some(lengths) = op.optional_input("input_length")? else {
        return Ok(vec![("output", ctc_align_sequences(b, op, tokens)?)]);
    };
    let (is_kept, steps) = (surviving_tokens(b, op, tokens, lengths)?, b.extent(tokens, 1)?);
    let (flags, counts) = (b.cast(is_kept, DType::F32)?, count_true(b, is_kept, 1)?);
    let (flags, order) = b.top_k(flags, steps, 1, true)?;
    let (is_token, moved) = (b.greater(flags, 0)?, b.gather_elements(tokens, order, 1)?);
    let counts = b.cast(counts, b.dtype(tokens))?;
    Ok(vec![("output", b.select(is_token, moved, padding)?), ("output_length", b.unsqueeze(counts, &[1])?)])
}

/// The form without padding, which gives `[[-1]]` when nothing is left.
fn ctc_align_sequences(b: &mut Builder, op: &PaddleOp, tokens: Value) -> Result<Value> {
    let (sequences, row, zero) =
        (Sequences::of(op, "input")?, b.flatten(tokens)?, b.scalar(b.dtype(tokens), 0));
    let (padded, lengths) = (sequences.pad(b, row, None, zero)?, sequences.lengths(b)?);
    let is_kept = surviving_tokens(b, op, padded, lengths)?;
    let counts = count_true(b, is_kept, 1)?;
    op.set_offsets("output", Some(Sequences::with_lengths(b, counts)?.offsets));

    let (is_kept, total) = (b.flatten(is_kept)?, b.reduce_all(Reduction::Sum, counts)?);
    let is_empty = b.equal(total, 0)?;
    let (is_empty, column) = (b.unsqueeze(is_empty, &[0])?, b.reshape(padded, &[-1, 1])?);
    let placeholder = b.tensor(Tensor::new(&[1, 1], vec![-1i64]).cast(b.dtype(tokens)));
    let (is_kept, column) = (b.concat(&[is_kept, is_empty], 0)?, b.concat(&[column, placeholder], 0)?);
    Selection::new(b, is_kept)?.take(b, column)
}

/// Which of the tokens `[B, T]` remain.
fn surviving_tokens(b: &mut Builder, op: &PaddleOp, tokens: Value, lengths: Value) -> Result<Value> {
    let (batch, steps) = (b.extent(tokens, 0)?, b.extent(tokens, 1)?);
    let (is_inside, is_token) =
        (within_lengths(b, lengths, steps)?, b.not_equal(tokens, op.attr_or("blank", 0i64)?)?);
    let is_kept = b.and(is_inside, is_token)?;
    if !op.attr_or("merge_repeated", true)? {
        return Ok(is_kept);
    }
    let none = b.full(b.dtype(tokens), &operands![batch, 1], -1)?;
    let shifted = b.concat(&[none, tokens], 1)?;
    let previous = b.slice(shifted, 1, 0, -1)?;
    let is_new = b.not_equal(tokens, previous)?;
    b.and(is_kept, is_new)
}
