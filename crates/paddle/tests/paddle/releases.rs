//! What older releases of Paddle compute, which the operator corpus cannot show.

use prost::encoding::int64;
use umiak_paddle::ImportOptions;

use crate::models::*;

const INT32: i32 = 2;

fn saved_by(version: i64, block: Vec<u8>) -> Vec<u8> {
    let mut encoded = Vec::new();
    int64::encode(1, &version, &mut encoded);
    [block, field(4, &encoded)].concat()
}

fn halving() -> Vec<u8> {
    legacy::main_block(&[
        legacy::op("cast", "X=x -> Out=whole", &[legacy::attribute("out_dtype", 0, 3, INT32)]),
        legacy::op("fill_any_like", "X=whole -> Out=two", &[legacy::attribute("value", 0, 3, 2)]),
        legacy::op("elementwise_floordiv", "X=whole Y=two -> Out=y", &[]),
    ])
}

#[test]
fn floor_division_rounded_toward_zero_up_to_paddle_2_4() {
    let block = halving();
    for (version, expected) in [(2_004_002, [3.0, -3.0]), (2_006_002, [3.0, -4.0])] {
        let graph = load(saved_by(version, block.clone()), &ImportOptions::default()).unwrap();
        assert_eq!(run(&graph, [7.0, -7.0]), expected);
    }
}

#[test]
fn a_development_build_is_dated_by_the_revisions_of_its_operators() {
    for (operator, revision, expected) in
        [("set_value", 3, -3.0), ("set_value", 4, -4.0), ("cumprod", 1, -4.0)]
    {
        let mut number = Vec::new();
        int64::encode(1, &revision, &mut number);
        let revisions = field(5, &field(1, &[field(1, operator.as_bytes()), field(2, &number)].concat()));
        let graph = load([saved_by(0, halving()), revisions].concat(), &ImportOptions::default()).unwrap();
        assert_eq!(run(&graph, [7.0, -7.0]), [3.0, expected], "{operator} {revision}");
    }
}
