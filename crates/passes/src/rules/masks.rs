//! The masks between attention's scores and its softmax.

use umiak_ir::{Binary, Node, Op, Reduction, Result, Value};

use super::attention::Scores;
use super::patterns::{MAX_CHAIN, either_order};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// A fill of at most this hides an element, beside any that is not hidden.
const HIDING_FILL: f64 = -1e4;
/// Any lower fill does no more where the query is leveled, and would have the conversion to FP16 level it again.
const LOWEST_LEVELED_FILL: f64 = -1e8;

/// What a softmax takes.
pub struct Logits {
    /// The scores as they are before any view or mask.
    pub product: Value,
    pub scores: Scores,
    /// In the order that they are applied.
    pub masks: Vec<Mask>,
    pub is_reshaped: bool,
    /// Whether a mask may have larger extents than the scores, as one that is an input of its own may.
    pub is_widened: bool,
}

impl Logits {
    pub fn behind(r: &Rewriter, value: Value) -> Matched<Self> {
        Self::search(r, value, MAX_CHAIN / 2)
    }

    fn search(r: &Rewriter, value: Value, room: usize) -> Matched<Self> {
        let host = behind_views(r, value);
        let is_reshaped = host != value;
        if let Ok(scores) = Scores::behind(r, host) {
            return Ok(Self { product: host, scores, masks: Vec::new(), is_reshaped, is_widened: false });
        }
        let node = r.sole_producer(host)?;
        let below = |inner: Value, kind: MaskKind| {
            matches(room > 0 && r.rank(inner) == r.rank(host))?;
            let mut logits = Self::search(r, inner, room - 1)?;
            logits.masks.push(Mask { kind, host });
            logits.is_reshaped |= is_reshaped;
            logits.is_widened |= r.ty(inner) != r.ty(host);
            Ok(logits)
        };
        match Filling::find(r, node) {
            Some((filling, inner)) => below(inner, MaskKind::Filled(filling)),
            None if node.op == Op::Binary(Binary::Add) => {
                either_order(node, |inner, mask| below(inner, MaskKind::Added(mask)))
            }
            None => None.matched(),
        }
    }

    /// The query for which adding the masks gives the same weights, and as many rows of them.
    pub fn query(&self, r: &mut Rewriter) -> Matched<Value> {
        let mut query = self.scores.query;
        for mask in &self.masks {
            let rank = r.rank(mask.source());
            if self.is_widened && rank > 1 {
                let shape = [r.extents(mask.source(), 0..rank - 1)?, r.int(1)];
                query = r.expand(query, &shape)?;
            }
            if let MaskKind::Filled(filling) = mask.kind
                && filling.may_level_a_row(r)
            {
                let is_alone = self.masks.len() == 1 && !self.is_reshaped;
                require(is_alone, "a mask that is reshaped or not alone might fill a whole row")?;
                query = filling.level(r, query)?;
            }
        }
        Ok(query)
    }
}

/// What `value` is a view of, with the same matrices.
pub fn behind_views(r: &Rewriter, mut value: Value) -> Value {
    let matrix = |value| r.shape(value).last_chunk::<2>();
    while let Ok(view) = r.sole_producer(value)
        && view.op.is_view()
        && matrix(view.inputs[0]) == matrix(value)
    {
        value = view.inputs[0];
    }
    value
}

/// What is applied to the scores while they have the shape of `host`.
pub struct Mask {
    kind: MaskKind,
    pub host: Value,
}

enum MaskKind {
    Added(Value),
    Filled(Filling),
}

impl Mask {
    fn source(&self) -> Value {
        match self.kind {
            MaskKind::Added(added) => added,
            MaskKind::Filled(filling) => filling.condition,
        }
    }

    /// What to add to the scores.
    pub fn addend(&self, r: &mut Rewriter) -> Result<Value> {
        let MaskKind::Filled(filling) = self.kind else { return Ok(self.source()) };
        let dtype = r.dtype(self.host);
        let lowest = if filling.may_level_a_row(r) { LOWEST_LEVELED_FILL } else { f64::NEG_INFINITY };
        let [fill, zero] = [filling.fill.max(lowest), 0.0].map(|number| r.scalar(dtype, number));
        filling.choose(r, fill, zero)
    }
}

/// A `where` that replaces the scores by `fill` wherever `condition` is `hides_if`.
#[derive(Clone, Copy)]
struct Filling {
    condition: Value,
    hides_if: bool,
    fill: f64,
}

impl Filling {
    /// With the scores that it takes.
    fn find(r: &Rewriter, node: &Node) -> Option<(Self, Value)> {
        let (Op::Where, &[condition, then, otherwise]) = (&node.op, &node.inputs[..]) else { return None };
        [(false, otherwise, then), (true, then, otherwise)].into_iter().find_map(
            |(hides_if, fill, scores)| {
                let fill = r.uniform_value(fill).filter(|&fill| fill <= HIDING_FILL)?;
                Some((Self { condition, hides_if, fill }, scores))
            },
        )
    }

    /// Whether it may give all of a row the same finite number. Adding that would keep the scores' differences.
    fn may_level_a_row(&self, r: &Rewriter) -> bool {
        let constant = r.constant(self.condition).filter(|tensor| tensor.rank() > 0 && !tensor.is_empty());
        let leaves_every_row = constant.is_some_and(|tensor| {
            let columns = tensor.shape()[tensor.rank() - 1];
            tensor.to_i64s().chunks(columns).all(|row| row.contains(&i64::from(!self.hides_if)))
        });
        self.fill.is_finite() && !leaves_every_row
    }

    /// `query` with zeros in the rows that are all hidden, which levels their scores too.
    fn level(&self, r: &mut Rewriter, query: Value) -> Result<Value> {
        let kind = if self.hides_if { Reduction::Min } else { Reduction::Max };
        let (dtype, rank) = (r.dtype(query), r.rank(query));
        let condition = r.with_rank(self.condition, rank)?;
        let (condition, zero) = (r.reduce(kind, condition, &[rank - 1], true)?, r.scalar(dtype, 0.0));
        Self { condition, ..*self }.choose(r, zero, query)
    }

    fn choose(&self, r: &mut Rewriter, hidden: Value, visible: Value) -> Result<Value> {
        let [then, otherwise] = if self.hides_if { [hidden, visible] } else { [visible, hidden] };
        r.op(Op::Where, &[self.condition, then, otherwise])
    }
}
