//! Matching a detector's boxes with the reference's. Their order turns on the last bit of a score.

use std::collections::HashMap;
use std::ops::Range;

use umiak_ir::{Graph, Op, Result, Tensor, Value, evaluate_op, interrupt};
use umiak_passes::Columns;

/// The widths of a table of boxes: four coordinates, and perhaps scores, labels and landmarks.
const TABLE_WIDTHS: Range<usize> = 4..33;

/// Reorders the rows of each table of boxes in `found` to match those in `wanted`, within each image.
/// Outputs with a row for each box, such as masks, move with them.
pub(crate) fn align(
    graph: &Graph,
    found: &mut HashMap<String, Tensor>,
    wanted: &HashMap<String, Tensor>,
) -> Result<()> {
    let (ranked, suppressed) =
        (depending_on(graph, |op| matches!(op, Op::TopK { .. })), depending_on(graph, is_suppression));
    let mut pending: Vec<_> = graph.outputs().iter().filter(|port| found.contains_key(&port.name)).collect();
    pending.retain(|port| ranked[port.value.index()] || suppressed[port.value.index()]);
    let is_table = |value: Value, tensor: &Tensor| {
        let shape = tensor.shape();
        // Without suppression, sorted values alone are no boxes, and their order is the result.
        let has_boxes = suppressed[value.index()] || Columns::of(graph, value, shape).group_count() > 1;
        tensor.dtype().is_float()
            && matches!(shape, [_, width] | [_, _, width] if TABLE_WIDTHS.contains(width))
            && has_boxes
    };
    while let Some(table) = pending.iter().copied().find(|port| is_table(port.value, &found[&port.name])) {
        let row_axes = graph.rank(table.value) - 1;
        let leading = &graph.shape(table.value)[..row_axes];
        let shape = found[&table.name].shape()[..row_axes].to_vec();
        let has_these_rows = |name: &String, value| {
            graph.shape(value).starts_with(leading) && found[name].shape().starts_with(&shape)
        };
        let members: Vec<_> = pending.extract_if(.., |port| has_these_rows(&port.name, port.value)).collect();
        let pairs = members.iter().filter_map(|port| Some([&found[&port.name], wanted.get(&port.name)?]));
        let pairs: Vec<_> = pairs.filter(|[found, wanted]| found.shape() == wanted.shape()).collect();

        let rows = shape.iter().product();
        let is_member = |name: &String| members.iter().any(|port| port.name == *name);
        let others = wanted.iter().filter(|(name, _)| !is_member(name)).map(|(_, tensor)| tensor);
        let sizes =
            if let [images, boxes] = shape[..] { vec![boxes; images] } else { image_sizes(others, rows) };
        let order = Tensor::vector(&matching_order(&pairs, &sizes)?);
        for port in members {
            let tensor = &found[&port.name];
            let by_row = tensor.reshaped(&[&[rows], &tensor.shape()[row_axes..]].concat())?;
            let moved = evaluate_op(&Op::Gather { axis: 0 }, &[&by_row, &order])?.remove(0);
            found.insert(port.name.clone(), moved.reshaped(tensor.shape())?);
        }
    }
    Ok(())
}

fn is_suppression(op: &Op) -> bool {
    matches!(op, Op::Nms(_))
}

/// Marks the main block's values that come from, or after, such an operator.
fn depending_on(graph: &Graph, is_source: fn(&Op) -> bool) -> Vec<bool> {
    let mut marked = vec![false; graph.value_count()];
    for node in graph.nodes(graph.main()) {
        let mut within = node.blocks.iter().flat_map(|block| graph.nodes_within(block)).chain([node]);
        if within.any(|node| is_source(&node.op)) || graph.reads(node).iter().any(|read| marked[read.index()])
        {
            node.outputs.iter().for_each(|output| marked[output.index()] = true);
        }
    }
    marked
}

/// How many of the rows each image has, by the output that counts them. Without one, all are one image's.
fn image_sizes<'a>(outputs: impl Iterator<Item = &'a Tensor>, rows: usize) -> Vec<usize> {
    let vectors = outputs.filter(|tensor| tensor.dtype().is_integer() && tensor.rank() == 1);
    let counts = vectors.filter_map(|tensor| {
        tensor.to_i64s().into_iter().map(|count| usize::try_from(count).ok()).collect::<Option<Vec<_>>>()
    });
    let adds_up = |counts: &Vec<usize>| counts.iter().try_fold(rows, |left, &count| left.checked_sub(count));
    counts
        .filter(|counts| adds_up(counts) == Some(0))
        .min_by_key(|counts| (counts.len(), counts.clone()))
        .unwrap_or(vec![rows])
}

/// For each wanted row, the nearest found row of the same image that no earlier one has taken.
fn matching_order(pairs: &[[&Tensor; 2]], image_sizes: &[usize]) -> Result<Vec<i64>> {
    let rows: usize = image_sizes.iter().sum();
    let (mut found, mut wanted) = (vec![Vec::new(); rows], vec![Vec::new(); rows]);
    for pair in pairs.iter().filter(|[found, _]| rows > 0 && found.len() / rows < TABLE_WIDTHS.end) {
        let (numbers, width) = (pair.map(Tensor::to_f64s), pair[0].len() / rows);
        for column in 0..width {
            let largest = numbers[1][column..].iter().step_by(width).fold(1e-3, |most, x| x.abs().max(most));
            for (features, numbers) in [&mut found, &mut wanted].into_iter().zip(&numbers) {
                let cells = numbers[column..].iter().step_by(width);
                features.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell / largest));
            }
        }
    }

    let mut order = Vec::with_capacity(rows);
    for &size in image_sizes {
        let image = order.len()..order.len() + size;
        let mut free: Vec<_> = image.clone().collect();
        for row in image {
            interrupt::check()?;
            let distance =
                |other: usize| found[other].iter().zip(&wanted[row]).map(|(a, b)| (a - b).abs()).sum();
            let distances = free.iter().map(|&other| distance(other)).enumerate();
            let nearest =
                distances.min_by(|a: &(usize, f64), b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place);
            order.push(free.remove(nearest) as i64);
        }
    }
    Ok(order)
}
