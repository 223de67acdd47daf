//! Indices and offsets that Paddle rejects, and inputs and tables that the operator corpus cannot show.

use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};
use umiak_paddle::{ImportOptions, Program, import};

use crate::models::*;

const INT64: i32 = 3;

fn with_table(table: Vec<u8>, weights: Vec<u8>, op: Vec<u8>) -> Graph {
    let ids = legacy::op("cast", "X=x -> Out=ids", &[legacy::attribute("out_dtype", 0, 3, INT64)]);
    let graph = legacy::main_block(&[table, ids, op]);
    import(&Program::from_bytes(graph.into(), Some(weights.into())).unwrap(), &ImportOptions::default())
        .unwrap()
}

fn try_run(graph: &Graph, x: [f32; 2]) -> Result<Vec<Tensor>> {
    Evaluator::new(graph.clone()).run(&[Tensor::new(&[1, 2], x.to_vec())])
}

#[test]
fn an_index_outside_the_table_is_an_error_and_does_not_wrap() {
    let depth = [legacy::attribute("depth", 0, 3, 3)];
    for (kind, slots, attributes) in [
        ("lookup_table_v2", "Ids=ids W=w -> Out=y", &[][..]),
        ("one_hot_v2", "X=ids -> Out=y", &depth),
        ("gather_nd", "X=w Index=ids -> Out=y", &[]),
        ("index_sample", "X=w Index=ids -> Out=y", &[]),
    ] {
        let (table, weights) = (legacy::variable("w", &[3, 3], true), stored(&[3, 3], &[1.0; 9]));
        let graph = with_table(table, weights, legacy::op(kind, slots, attributes));
        try_run(&graph, [0.0, 2.0]).unwrap();
        for index in [-1.0, 3.0] {
            assert_refused(try_run(&graph, [0.0, index]), &[kind, "out of range"]);
        }
    }
}

#[test]
fn a_sparse_table_gives_its_rows_by_their_numbers_and_zeros_for_others() {
    let numbers = [900i64, 7, 40, 12, 5];
    let header =
        [0, numbers.len() as i64].into_iter().chain(numbers).chain([1000]).flat_map(|x| x.to_le_bytes());
    let rows = stored(&[5, 1], &[1.0, 2.0, 3.0, 4.0, 5.0]);
    let weights = header.skip(4).chain(rows[12..].iter().copied()).collect();
    let lookup = legacy::op("lookup_table_v2", "Ids=ids W=w -> Out=y", &[]);
    let graph = with_table(legacy::sparse_table("w", &[1000, 1]), weights, lookup);
    assert_eq!(run(&graph, [900.0, 5.0]), [1.0, 5.0]);
    assert_eq!(run(&graph, [12.0, 40.0]), [4.0, 3.0]);
    assert_eq!(run(&graph, [0.0, 901.0]), [0.0, 0.0]);
}

#[test]
fn sequence_offsets_are_an_input_that_is_checked_and_an_output_on_request() {
    let graph = legacy::main_block(&[legacy::op("sequence_reverse", "X=x -> Y=y", &[])]);
    let options = ImportOptions { outputs: vec!["y".into(), "y.lod".into()], ..ImportOptions::default() };
    let graph = load(graph, &options).unwrap();
    assert_eq!(graph.inputs()[1].name, "x.lod");
    let rows = Tensor::new(&[3, 2], vec![1.0f32, 1.0, 2.0, 2.0, 3.0, 3.0]);
    let split_at =
        |offsets: &[i64]| Evaluator::new(graph.clone()).run(&[rows.clone(), Tensor::vector(offsets)]);
    let results = split_at(&[0, 2, 3]).unwrap();
    assert_eq!((results[0].to_i64s(), results[1].to_i64s()), (vec![2, 2, 1, 1, 3, 3], vec![0, 2, 3]));
    for offsets in [&[2, 1][..], &[0, 2], &[0, 2, 1, 3]] {
        assert_refused(split_at(offsets), &["x.lod", "must rise from 0"]);
    }
}

#[test]
fn a_variable_that_is_fed_twice_is_one_input() {
    let graph =
        legacy::main_block(&[legacy::op("feed", "-> Out=x", &[]), legacy::op("relu", "X=x -> Out=y", &[])]);
    assert_eq!(run(&load(graph, &ImportOptions::default()).unwrap(), [-1.0, 2.0]), [0.0, 2.0]);
}
