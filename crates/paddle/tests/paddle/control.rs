//! How variables become values of branches and loops.

use umiak_ir::{Graph, Op};
use umiak_paddle::ImportOptions;

use crate::models::legacy::{attribute, main_block, op, sub_block, variable};
use crate::models::{field, load, run};

fn number(name: &str, value: i32) -> Vec<u8> {
    op(
        "fill_constant",
        &format!("-> Out={name}"),
        &[attribute("value", 0, 3, value), attribute("shape", 3, 6, 1)],
    )
}

fn import(main: &[Vec<u8>], blocks: &[&[Vec<u8>]]) -> Graph {
    let file = main_block(main).into_iter().chain(blocks.iter().flat_map(|block| field(1, &block.concat())));
    load(file.collect(), &ImportOptions::default()).unwrap()
}

/// Runs `before`, then `body` three times.
fn three_trips(before: &[Vec<u8>], body: &[Vec<u8>]) -> Graph {
    let test = op("less_than", "X=i Y=n -> Out=go", &[]);
    let start =
        [number("i", 0), number("n", 3), test.clone(), op("while", "Condition=go ->", &[sub_block(1)])];
    import(&[before, &start].concat(), &[&[body, &[op("increment", "X=i -> Out=i", &[]), test]].concat()])
}

fn carried_count(graph: &Graph) -> usize {
    graph.all_nodes().iter().find(|node| node.op == Op::Loop).unwrap().outputs.len()
}

#[test]
fn two_conditional_blocks_and_a_selection_are_one_branch() {
    let main = [
        op("mean", "X=x -> Out=m", &[]),
        number("zero", 0),
        op("less_than", "X=zero Y=m -> Out=c", &[]),
        op("conditional_block", "Cond=c ->", &[sub_block(1)]),
        op("logical_not", "X=c -> Out=not", &[]),
        op("conditional_block", "Cond=not ->", &[sub_block(2)]),
        op("cast", "X=c -> Out=mask", &[attribute("out_dtype", 0, 3, 2)]),
        op("select_input", "Mask=mask X=f X=t -> Out=y", &[]),
    ];
    let graph = import(&main, &[&[op("square", "X=x -> Out=t", &[])], &[op("abs", "X=x -> Out=f", &[])]]);
    assert_eq!(graph.all_nodes().iter().filter(|node| node.op == Op::If).count(), 1);
    assert_eq!(run(&graph, [3.0, -2.0]), [9.0, 4.0]);
    assert_eq!(run(&graph, [-3.0, 2.0]), [3.0, 2.0]);
}

#[test]
fn a_variable_that_a_loop_leaves_unchanged_is_not_carried() {
    let body = [
        op("elementwise_mul", "X=y Y=two -> Out=y", &[]),
        op("assign", "X=two -> Out=copy", &[]),
        op("assign", "X=copy -> Out=two", &[]),
    ];
    let graph = three_trips(&[number("two", 2), op("assign", "X=x -> Out=y", &[])], &body);
    assert_eq!(run(&graph, [1.0, -1.0]), [8.0, -8.0]);
    assert_eq!(carried_count(&graph), 2);
}

#[test]
fn a_variable_that_a_loop_defines_takes_the_bodys_shape() {
    let before = [variable("y", &[-1, 2], false), number("y", 0), op("assign", "X=x -> Out=state", &[])];
    let body = [op("elementwise_add", "X=state Y=x -> Out=y", &[]), op("assign", "X=y -> Out=state", &[])];
    let graph = three_trips(&before, &body);
    assert_eq!(run(&graph, [1.0, -1.0]), [4.0, -4.0]);
    assert_eq!(graph.ty(graph.outputs()[0].value), graph.ty(graph.inputs()[0].value));
}

#[test]
fn an_accumulator_may_start_as_a_single_number() {
    let graph = three_trips(&[number("y", 10)], &[op("elementwise_add", "X=y Y=x -> Out=y", &[])]);
    assert_eq!(run(&graph, [1.0, -1.0]), [13.0, 7.0]);
}
