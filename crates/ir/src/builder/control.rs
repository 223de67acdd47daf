//! Branches and loops.

use std::mem;

use umiak_tensor::{DType, Result, ensure};

use crate::graph::Facts;
use crate::{Block, Builder, Dim, Op, Type, Value};

const MAX_NESTING: usize = 64;

/// What one iteration of a loop gives.
pub struct LoopStep {
    /// Whether to go on: a bool with one element.
    pub condition: Value,
    pub carried: Vec<Value>,
    /// Values to stack over all iterations.
    pub scanned: Vec<Value>,
}

impl Builder {
    /// An `If`. `arm(builder, true)` and `arm(builder, false)` make the two sides, whose results must
    /// agree in type and rank. With a constant condition, only the side taken is made, in place.
    pub fn branch(
        &mut self,
        condition: Value,
        mut arm: impl FnMut(&mut Self, bool) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let condition = self.condition(condition)?;
        if let Some(taken) = self.uniform_value(condition) {
            return arm(self, taken != 0.0);
        }
        let then = self.block(&[], &mut |b, _| arm(b, true))?;
        let otherwise = self.block(&[], &mut |b, _| arm(b, false))?;
        let counts = (then.results.len(), otherwise.results.len());
        ensure!(counts.0 == counts.1, Model, "the branches give {} and {} results", counts.0, counts.1);
        let pairs = then.results.iter().zip(&otherwise.results);
        let types =
            pairs.map(|(&a, &b)| self.common_type(a, b, "a branch's result")).collect::<Result<_>>()?;
        Ok(self.push_node(Op::If, &[condition], types, vec![then, otherwise])?.outputs.clone())
    }

    /// A `Loop`, whose results are the final carried values, then the scanned ones.
    ///
    /// `body(builder, iteration, carried)` is called again whenever it changes the shape of a carried
    /// value, with that axis made dynamic, so it must leave no trace outside the builder.
    pub fn repeat(
        &mut self,
        limit: Option<Value>,
        condition: Value,
        initial: &[Value],
        mut body: impl FnMut(&mut Self, Value, &[Value]) -> Result<LoopStep>,
    ) -> Result<Vec<Value>> {
        let limit = match limit {
            Some(limit) => self.index_scalar(limit)?,
            None => self.int(i64::MAX),
        };
        let condition = self.condition(condition)?;
        let first_inner_symbol = self.symbols.count();
        let mut params = vec![Type::fixed(DType::I64, &[])];
        params.extend(initial.iter().map(|&value| self.ty(value).clone()));
        let block = loop {
            let block = self.block(&params, &mut |b, params| {
                let step = body(b, params[0], &params[1..])?;
                let (given, wanted) = (step.carried.len(), initial.len());
                ensure!(
                    given == wanted,
                    Model,
                    "the loop carries {wanted} values, but its body gives {given}"
                );
                Ok([vec![b.condition(step.condition)?], step.carried, step.scanned].concat())
            })?;
            if !self.widen(&mut params[1..], &block, first_inner_symbol)? {
                break block;
            }
        };

        let is_counted =
            [condition, block.results[0]].iter().all(|&value| self.uniform_value(value) == Some(1.0));
        let counted_trips = self.contents(limit).and_then(|limit| limit[0].clone()).filter(|_| is_counted);
        let trips =
            counted_trips.filter(|trips| !trips.is(i64::MAX)).map_or_else(|| self.symbol(), |t| t.larger(0));
        let mut types = params.split_off(1);
        types.extend(block.results[1 + initial.len()..].iter().map(|&value| self.ty(value).clone()));
        for (position, ty) in types.iter_mut().enumerate() {
            for dim in ty.shape.iter_mut().filter(|dim| dim.newest_symbol() >= Some(first_inner_symbol)) {
                *dim = self.symbol();
            }
            if position >= initial.len() {
                ty.shape.insert(0, if trips.is_lost() { self.symbol() } else { trips.clone() });
            }
        }
        let inputs = [&[limit, condition], initial].concat();
        Ok(self.push_node(Op::Loop, &inputs, types, vec![block])?.outputs.clone())
    }

    /// Gives a symbol to each carried axis that `body` changes. Returns whether there was a new one.
    fn widen(&mut self, carried: &mut [Type], body: &Block, first_inner_symbol: u32) -> Result<bool> {
        let mut widened = false;
        for (position, ty) in carried.iter_mut().enumerate() {
            let common =
                self.common_type(body.params[1 + position], body.results[1 + position], "a carried value")?;
            for (dim, common) in ty.shape.iter_mut().zip(common.shape) {
                if *dim != common && dim.newest_symbol() < Some(first_inner_symbol) {
                    (*dim, widened) = (common, true);
                }
            }
        }
        Ok(widened)
    }

    /// The type that holds both values, with a new symbol where their extents differ.
    fn common_type(&mut self, a: Value, b: Value, role: &str) -> Result<Type> {
        let (a, b) = (self.ty(a).clone(), self.ty(b).clone());
        ensure!(a.dtype == b.dtype && a.rank() == b.rank(), Unsupported, "{role} changes from {a} to {b}");
        let merge = |(a, b): (Dim, Dim)| if a == b { a } else { self.symbol() };
        Ok(Type::new(a.dtype, a.shape.into_iter().zip(b.shape).map(merge).collect()))
    }

    fn condition(&mut self, value: Value) -> Result<Value> {
        let value = self.cast(value, DType::Bool)?;
        self.squeeze(value, &Vec::from_iter(0..self.rank(value)))
    }

    fn block(&mut self, params: &[Type], fill: &mut BlockFiller) -> Result<Block> {
        ensure!(
            self.outer_blocks.len() < MAX_NESTING,
            Model,
            "blocks nest deeper than the limit of {MAX_NESTING}"
        );
        let params: Vec<_> = params.iter().map(|ty| self.new_value(Facts::typed(ty.clone()), None)).collect();
        let origin = self.origin.clone();
        self.outer_blocks.push(mem::take(&mut self.graph.main));
        let results = fill(self, &params);
        let nodes = mem::replace(&mut self.graph.main, self.outer_blocks.pop().unwrap_or_default()).nodes;
        nodes.iter().for_each(|id| self.out_of_scope[id.index()] = true);
        self.origin = origin;
        Ok(Block { params, nodes, results: results? })
    }
}

type BlockFiller<'a> = dyn FnMut(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'a;
