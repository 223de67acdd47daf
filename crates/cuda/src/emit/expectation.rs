//! The mean of a vector under a short softmax.

use super::emitter::Emitter;
use super::map::{Map, map_templates};
use crate::launch::Launch;
use crate::step::Step;

pub fn expectation(mut e: Emitter, step: &Step, axis: usize) -> Launch {
    let (x, values) = (step.operands[0].view(), step.operands[1].view());
    e.constant("AXIS", axis)
        .constant("BINS", values.count().pin() as usize)
        .tensor("x", x)
        .pointer("values", values);
    Map { name: "expectation", templates: map_templates!("maps/expectation.cuh"), lanes: 1 }.launch(e, step)
}
