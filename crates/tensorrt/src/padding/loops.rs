//! Loops. A carried value that changes its shape gets the capacity of the last iteration, and its lengths are carried too.

use umiak_ir::{DType, Dim, LoopStep, Node, Op, PadMode, Result, Value, bail, error};

use super::bounds::{Bounds, Size};
use super::pass::{Extent, Knowledge, Padded, Pass};
use crate::sources::Source;

/// Capacities that depend on each other settle within this many trials, or not at all.
const MAX_TRIALS: usize = 4;

/// The position of a carried value, and one of its axes.
type Axis = (usize, usize);

/// A loop of the source, and what is settled before its body is visited.
struct Loop<'a> {
    node: &'a Node,
    initial: Vec<Padded>,
    most_trips: Option<Value>,
    /// The axes whose lengths change.
    varying: Vec<Axis>,
}

impl<'g> Pass<'_, 'g> {
    pub(super) fn repeat(&mut self, node: &Node) -> Result<Vec<Padded>> {
        let (initial, most_trips) = (self.operands(&node.inputs[2..])?, self.most_trips(node)?);
        let mut looped = Loop { node, initial, most_trips, varying: Vec::new() };
        looped.varying = self.aside(|pass, _| pass.varying_axes(&looped))?;
        // Trials leave nodes behind that capacities may refer to, so they are made in the open only if need be.
        let as_constants = |pass: &mut Pass, _| {
            let capacities = pass.capacities(&looped)?;
            Ok(capacities.into_iter().map(|capacity| pass.dim(capacity)?.known()).collect::<Option<Vec<_>>>())
        };
        let capacities = match self.aside(as_constants)? {
            Some(constants) => constants.into_iter().map(|constant| self.r.int(constant)).collect(),
            None => self.capacities(&looped)?,
        };
        self.r.set_origin(node.origin.clone());
        self.build(&looped, &capacities)
    }

    /// Does `work` in a block that nothing will use. It is given a number of which nothing is known.
    fn aside<T>(&mut self, mut work: impl FnMut(&mut Pass<'_, 'g>, Value) -> Result<T>) -> Result<T> {
        let (always, known, mut outcome) = (self.r.scalar(DType::Bool, 1), &*self.known, None);
        self.r.repeat(None, always, &[], |r, unknown, _| {
            outcome = Some(work(&mut Pass { r, known: &mut known.clone() }, unknown)?);
            Ok(LoopStep { condition: always, carried: Vec::new(), scanned: Vec::new() })
        })?;
        outcome.ok_or_else(|| error!(Runtime, "a loop's body was not built"))
    }

    /// Visits the body, and gives its results.
    fn iterate(&mut self, looped: &Loop, iteration: Value, carried: Vec<Padded>) -> Result<Vec<Padded>> {
        let body = &looped.node.blocks[0];
        let last = looped.most_trips.map(|trips| self.r.sub(trips, 1)).transpose()?;
        let number = Size::bounded(iteration, Bounds { low: Some(self.r.int(0)), high: last });
        self.scoped(|pass| {
            pass.known.iterations.push((iteration, looped.most_trips));
            pass.known.elements.insert(body.params[0], vec![number]);
            pass.r.bind(body.params[0], iteration);
            for (&param, value) in body.params[1..].iter().zip(carried) {
                pass.known.sources.set(param, Source::LoopState);
                pass.bind(param, value)?;
            }
            pass.inline(body)
        })
    }

    /// The initial values, with these capacities on the varying axes.
    fn fitted(&mut self, looped: &Loop, axes: &[Axis], capacities: &[Value]) -> Result<Vec<Padded>> {
        let mut carried = looped.initial.clone();
        for (&(position, axis), &capacity) in axes.iter().zip(capacities) {
            let length = Some(carried[position].extents[axis].actual());
            self.fit(&mut carried[position], axis, Extent { capacity, length })?;
        }
        Ok(carried)
    }

    /// The carried values after one iteration that starts from these capacities.
    fn trial(&mut self, looped: &Loop, axes: &[Axis], capacities: &[Value]) -> Result<Vec<Padded>> {
        let (carried, first) = (self.fitted(looped, axes, capacities)?, self.r.int(0));
        let guard = Some(self.r.mapped(looped.node.inputs[1])?);
        let mut known = Knowledge::clone(self.known);
        known.guard = known.guard.or(guard);
        Ok(Pass { r: self.r, known: &mut known }.iterate(looped, first, carried)?.split_off(1))
    }

    /// Extents that differ only in name are taken to be equal, which TensorRT checks.
    fn varying_axes(&mut self, looped: &Loop) -> Result<Vec<Axis>> {
        let (source, node) = (self.source(), looped.node);
        let mut candidates = Vec::new();
        for (position, (&param, &initial)) in
            node.blocks[0].params[1..].iter().zip(&node.inputs[2..]).enumerate()
        {
            let widened = (0..source.rank(param))
                .filter(|&axis| source.shape(param)[axis] != source.shape(initial)[axis]);
            candidates.extend(widened.map(|axis| (position, axis)));
        }
        let mut varying = Vec::new();
        while !candidates.is_empty() {
            let next = self.trial(looped, &varying, &capacities_of(&looped.initial, &varying))?;
            let changes = |&mut (position, axis): &mut Axis| {
                let (before, after) = (looped.initial[position].extents[axis], next[position].extents[axis]);
                let change = self.difference(after.capacity, before.capacity);
                let differs = change.is_some_and(|change| {
                    !change.is(0) && (change.known().is_some() || change.is_nonnegative())
                });
                // As when the first value is only a placeholder.
                let is_one_known = [before, after].map(|extent| self.r.constant(extent.capacity).is_some());
                before.is_padded() || after.is_padded() || differs || is_one_known[0] != is_one_known[1]
            };
            let found = Vec::from_iter(candidates.extract_if(.., changes));
            if found.is_empty() {
                break;
            }
            varying.extend(found);
        }
        Ok(varying)
    }

    fn difference(&self, a: Value, b: Value) -> Option<Dim> {
        Some(self.dim(a)? - self.dim(b)?)
    }

    /// For each varying axis, a capacity that holds it in every iteration.
    fn capacities(&mut self, looped: &Loop) -> Result<Vec<Value>> {
        let axes = &looped.varying;
        let mut capacities = capacities_of(&looped.initial, axes);
        if axes.is_empty() {
            return Ok(capacities);
        }
        let mut needed = capacities_of(&self.trial(looped, axes, &capacities)?, axes);
        let growth_from_any = self.aside(|pass, unknown| pass.growth(looped, unknown))?;
        let mut unsettled = Vec::new();
        for (index, growth) in growth_from_any.into_iter().enumerate() {
            // An axis that gains as much from any capacity as from its first does so in every iteration.
            let is_even = |growth: &Dim| {
                growth.known().is_some()
                    || self.difference(needed[index], capacities[index]).as_ref() == Some(growth)
            };
            match growth.filter(is_even) {
                Some(growth) if (Dim::from(0) - &growth).is_nonnegative() => {}
                Some(growth) => {
                    let trips = looped
                        .most_trips
                        .ok_or_else(|| error!(Unsupported, "a value grows without a bound"))?;
                    let step = match growth.known() {
                        Some(step) => self.r.int(step),
                        None => self.r.sub(needed[index], capacities[index])?,
                    };
                    let step = self.r.max(step, 0)?;
                    let gained = self.r.mul(step, trips)?;
                    capacities[index] = self.r.add(capacities[index], gained)?;
                }
                None => unsettled.push(index),
            }
        }
        for _ in 0..MAX_TRIALS {
            for &index in &unsettled {
                capacities[index] = self.r.max(capacities[index], needed[index])?;
            }
            if unsettled.is_empty() {
                return Ok(capacities);
            }
            let earlier =
                std::mem::replace(&mut needed, capacities_of(&self.trial(looped, axes, &capacities)?, axes));
            let holds = |&index: &usize| {
                self.are_equal(needed[index], earlier[index])
                    || self
                        .difference(capacities[index], needed[index])
                        .is_some_and(|room| room.is_nonnegative())
            };
            if unsettled.iter().all(holds) {
                return Ok(capacities);
            }
        }
        bail!(Unsupported, "a value grows by more in each iteration")
    }

    /// What one iteration adds to each varying axis, whatever its capacity was.
    fn growth(&mut self, looped: &Loop, unknown: Value) -> Result<Vec<Option<Dim>>> {
        let symbol = |index: usize| {
            let distinct = self.r.add(unknown, index + 1)?;
            let steps = self.r.iota(distinct)?;
            self.r.extent(steps, 0)
        };
        let before = (0..looped.varying.len()).map(symbol).collect::<Result<Vec<_>>>()?;
        let after = capacities_of(&self.trial(looped, &looped.varying, &before)?, &looped.varying);
        Ok(after.into_iter().zip(before).map(|(after, before)| self.difference(after, before)).collect())
    }

    /// The new loop carries the values, then the varying lengths, then the number of iterations so far.
    fn build(&mut self, looped: &Loop, capacities: &[Value]) -> Result<Vec<Padded>> {
        let (source, node, count) = (self.source(), looped.node, looped.initial.len());
        let shapes = self.fitted(looped, &looped.varying, capacities)?;
        let (limit, mut condition) = (self.r.mapped(node.inputs[0])?, self.r.mapped(node.inputs[1])?);
        if let Some(guard) = self.known.guard {
            condition = self.r.and(condition, guard)?;
        }
        let is_counted = self.r.uniform_value(condition) == Some(1.0)
            && source.uniform_value(node.blocks[0].results[0]) == Some(1.0)
            && self.is_fixed(node.inputs[0]);
        let pads_scans = node.outputs.len() > count && !is_counted;
        let rows = looped.most_trips.filter(|_| pads_scans);
        if pads_scans && rows.is_none() {
            bail!(Unsupported, "it collects results, but their number has no bound");
        }
        if rows.is_some() {
            let runs = self.r.less(0, limit)?;
            condition = self.r.and(condition, runs)?;
        }

        let mut initial = state(&shapes, &looped.varying);
        initial.extend(rows.map(|_| self.r.int(0)));
        let (known, mut scanned_axes) = (&*self.known, Vec::new());
        let mut outputs =
            self.r.repeat(Some(rows.unwrap_or(limit)), condition, &initial, |r, iteration, values| {
                let mut pass = Pass { r, known: &mut known.clone() };
                let mut results =
                    pass.iterate(looped, iteration, with_state(&shapes, &looped.varying, values))?;
                pass.r.set_origin(node.origin.clone());
                let (scans, mut next) = (results.split_off(1 + count), results.split_off(1));
                for (position, (value, shape)) in next.iter_mut().zip(&shapes).enumerate() {
                    for (axis, &extent) in shape.extents.iter().enumerate() {
                        let length =
                            looped.varying.contains(&(position, axis)).then(|| value.extents[axis].actual());
                        if extent.is_padded() || value.extents[axis].is_padded() {
                            pass.fit(value, axis, Extent { length, ..extent })?;
                        }
                    }
                }
                let (mut condition, mut carried) = (results[0].data, state(&next, &looped.varying));
                if rows.is_some() {
                    let done = pass.r.add(iteration, 1)?;
                    let has_more = pass.r.less(done, limit)?;
                    condition = pass.r.and(condition, has_more)?;
                    carried.push(done);
                }
                scanned_axes = padded_axes(&scans);
                Ok(LoopStep { condition, carried, scanned: state(&scans, &scanned_axes) })
            })?;

        let scans = outputs.split_off(initial.len());
        let mut results = with_state(&shapes, &looped.varying, &outputs);
        let trips = rows.map(|capacity| Extent { capacity, length: outputs.last().copied() });
        results.extend(self.stacked(scans, &scanned_axes, trips)?);
        Ok(results)
    }

    /// The scanned values, from their data and then the lengths of their padded axes in each iteration.
    fn stacked(
        &mut self,
        mut scans: Vec<Value>,
        axes: &[Axis],
        trips: Option<Extent>,
    ) -> Result<Vec<Padded>> {
        if let Some(trips) = trips {
            scans =
                scans.into_iter().map(|scan| self.filled_up(scan, trips.capacity)).collect::<Result<_>>()?;
        }
        let lengths = scans.split_off(scans.len() - axes.len());
        let mut results = scans.into_iter().map(|scan| self.whole(scan)).collect::<Result<Vec<_>>>()?;
        for (&(position, axis), lengths) in axes.iter().zip(lengths) {
            // They are all the same, but for the zeros after the last iteration.
            let lengths = self.r.vector(&umiak_ir::operands![lengths, 0])?;
            results[position].extents[1 + axis].length = Some(self.r.gather(lengths, 0, 0)?);
        }
        results.iter_mut().for_each(|result| result.extents[0] = trips.unwrap_or(result.extents[0]));
        Ok(results)
    }

    /// Lowering knows this form, and takes the loop's own padded rows for it.
    fn filled_up(&mut self, scan: Value, rows: Value) -> Result<Value> {
        let (rank, dtype, filled) = (self.r.rank(scan), self.r.dtype(scan), self.r.extent(scan, 0)?);
        let mut pads = vec![self.r.int(0); 2 * rank];
        pads[rank] = self.r.sub(rows, filled)?;
        let operands = [scan, self.r.vector(&pads)?, self.r.scalar(dtype, 0)];
        self.r.op(Op::Pad(PadMode::Constant), &operands)
    }
}

fn capacities_of(values: &[Padded], axes: &[Axis]) -> Vec<Value> {
    axes.iter().map(|&(position, axis)| values[position].extents[axis].capacity).collect()
}

fn padded_axes(values: &[Padded]) -> Vec<Axis> {
    let all = values
        .iter()
        .enumerate()
        .flat_map(|(position, value)| (0..value.extents.len()).map(move |axis| (position, axis)));
    all.filter(|&(position, axis)| values[position].extents[axis].is_padded()).collect()
}

/// The data of each value, then the lengths of `axes`.
fn state(values: &[Padded], axes: &[Axis]) -> Vec<Value> {
    let lengths = axes.iter().map(|&(position, axis)| values[position].extents[axis].actual());
    values.iter().map(|value| value.data).chain(lengths).collect()
}

/// The inverse of [`state`], for values with the other extents of `shapes`.
fn with_state(shapes: &[Padded], axes: &[Axis], state: &[Value]) -> Vec<Padded> {
    let mut values =
        Vec::from_iter(shapes.iter().zip(state).map(|(shape, &data)| Padded { data, ..shape.clone() }));
    for (&(position, axis), &length) in axes.iter().zip(&state[shapes.len()..]) {
        values[position].extents[axis].length = Some(length);
    }
    values
}
