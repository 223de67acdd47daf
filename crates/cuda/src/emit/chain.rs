//! Generates a kernel's `Input` and `Output` types (see `prelude.cuh`) from expressions.

use umiak_ir::{Binary, DType};
use umiak_schedule::{Expression, Function, Term, widened};

use super::emitter::{Emitter, line, stored_type};
use super::functions;
use super::matrix::{Matrix, Run};
use super::shortcuts::{division_before_quantize, finishing_setter, relu_before_quantize};
use crate::overflow::stays_in_range;

/// How a kernel looks for FP16 results that are out of range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeCheck {
    /// It tells them from results that are infinite in FP32 too, as a mask may be.
    Exact,
    /// It takes any result that is not finite for one, at half an instruction for each. For kernels whose
    /// epilogue is their bottleneck.
    Fast,
}

impl Emitter {
    /// Defines `Input`, which computes `lanes` columns at a time. The columns must come in whole vectors.
    pub fn input(&mut self, matrix: &Matrix, lanes: usize) -> &mut Self {
        let mut chain = Chain::new(self, "in", matrix, lanes);
        let (loads, terms) = (chain.loads(), chain.terms(&matrix.expression.terms, "values"));
        let get = format!(
            "template <class T> INLINE void get(const Params& p, const Columns& columns, T (&values)[{lanes}]) const"
        );
        self.define(format_args!("struct Input {{\n{loads}  {get} {{\n{terms}  }}\n}};"))
    }

    /// Defines `Output`, which finishes and stores `lanes` columns at a time. The last vector may be partial.
    pub fn output(&mut self, matrix: &Matrix, lanes: usize, check: RangeCheck) -> &mut Self {
        self.int("out_cols", matrix.col_count());
        if matrix.cols.len() == 1 || matrix.innermost().extent.is_multiple_of(lanes) {
            return self.define_output("Output", "out", matrix, lanes, check);
        }
        let extent = matrix.innermost().extent.fixed().unwrap_or(1) as usize;
        let width = (1 << extent.trailing_zeros().min(2)).min(lanes);
        self.define_output("Piece", "out", matrix, width, RangeCheck::Exact);
        self.define(format_args!("typedef PieceByPiece<Piece, {width}, {lanes}> Output;"))
    }

    /// Defines a type like `Output` that cannot store, for a layer whose results stay in its kernel or leave it by TMA.
    pub fn inner_epilogue(&mut self, name: &'static str, matrix: &Matrix, lanes: usize) -> &mut Self {
        let members =
            Chain::new(self, name, matrix, lanes).finishing(matrix.expression.dtype(), RangeCheck::Fast);
        self.define(format_args!("struct {name} {{\n{members}}};"))
    }

    /// The same, for sums that start as `Columns::bias`.
    pub fn biased_epilogue(&mut self, name: &'static str, matrix: &Matrix, lanes: usize) -> &mut Self {
        let mut chain = Chain::new(self, name, matrix, lanes);
        let reads_head =
            |(term, _): &(Term, DType)| matches!(term, Term::Apply(_, operands) if operands.contains(&0));
        chain.has_added_bias = match &matrix.expression.terms[..] {
            [
                _,
                (Term::Load(_), _),
                (Term::Apply(Function::Binary(Binary::Add), operands), _),
                later @ ..,
            ] => operands == &[0, 1] && chain.is_per_column(0) && !later.iter().any(reads_head),
            _ => false,
        };
        let members = chain.finishing(matrix.expression.dtype(), RangeCheck::Fast);
        self.define(format_args!("struct {name} {{\n{members}}};"))
    }

    fn define_output(
        &mut self,
        name: &str,
        prefix: &'static str,
        matrix: &Matrix,
        lanes: usize,
        check: RangeCheck,
    ) -> &mut Self {
        let (mut chain, destination) = (Chain::new(self, prefix, matrix, lanes), matrix.views.len() - 1);
        let members = chain.finishing(matrix.views[destination].dtype, check);
        let (coordinates, store) =
            (chain.coordinates(), chain.access(destination, "pack", ["store", "scatter"]));
        self.define(format_args!(
            "struct {name} {{\n{members}  INLINE void put(const Params& p, const Columns& columns, u32 row, u32 col, const Result& pack) const {{
{coordinates}{store}  }}
  template <class T>
  INLINE u32 store(const Params& p, const Columns& columns, u32 row, u32 col, const T (&head)[{lanes}]) const {{
    Result pack;
    u32 overflow = finish(p, columns, head, pack);
    put(p, columns, row, col, pack);
    return overflow;\n  }}\n}};"
        ))
    }
}

/// All but the two with which a displaced sink changes the store's address.
pub fn computing_terms(expression: &Expression) -> &[(Term, DType)] {
    &expression.terms[..expression.terms.len() - if expression.is_displaced() { 2 } else { 0 }]
}

struct Chain<'a> {
    emitter: &'a mut Emitter,
    /// Starts the names of this chain's arguments.
    prefix: &'static str,
    matrix: &'a Matrix,
    lanes: usize,
    /// Whether the first operand has been added to the head already.
    has_added_bias: bool,
    /// A ReLU that is left to the packing of the results.
    postponed_relu: Option<usize>,
}

impl<'a> Chain<'a> {
    fn new(emitter: &'a mut Emitter, prefix: &'static str, matrix: &'a Matrix, lanes: usize) -> Self {
        for (name, runs) in [("row", &matrix.rows), ("col", &matrix.cols)] {
            for (index, run) in runs.iter().enumerate().skip(1) {
                emitter.divisor(&format!("{prefix}_{name}{index}_extent"), run.extent);
            }
        }
        Self { emitter, prefix, matrix, lanes, has_added_bias: false, postponed_relu: None }
    }

    fn runs(&self) -> impl Iterator<Item = (String, &'a Run)> + use<'a> {
        let named = |name, runs: &'a [Run]| {
            runs.iter().enumerate().map(move |(index, run)| (format!("{name}{index}"), run))
        };
        named("row", &self.matrix.rows).chain(named("col", &self.matrix.cols))
    }

    /// Code that splits `row` and `col` into a coordinate for each run.
    fn coordinates(&self) -> String {
        let mut code = String::new();
        for (name, runs) in [("row", &self.matrix.rows), ("col", &self.matrix.cols)] {
            for index in (1..runs.len()).rev() {
                line(
                    &mut code,
                    format_args!(
                        "    int {name}{index} = p.{}_{name}{index}_extent.take({name});",
                        self.prefix
                    ),
                );
            }
            line(&mut code, format_args!("    int {name}0 = {name};"));
        }
        code
    }

    fn is_per_column(&self, view: usize) -> bool {
        self.matrix.views[view].is_constant() && self.matrix.rows.iter().all(|run| run.strides[view].is(0))
    }

    /// One, for an operand that all lanes share.
    fn lanes_of_load(&self, view: usize) -> usize {
        if self.matrix.innermost().strides[view].is(0) { 1 } else { self.lanes }
    }

    /// Code that moves `pack` from or to a view, with the given `Pack` methods for vectors and for single elements.
    fn access(&mut self, view: usize, pack: &str, [whole, piecewise]: [&str; 2]) -> String {
        let name = format!("{}{view}", self.prefix);
        self.emitter.pointer(&name, &self.matrix.views[view]);
        let mut offset = String::from("0");
        let mut lane_stride = String::from("0");
        for (coordinate, run) in self.runs() {
            lane_stride = match run.strides[view].fixed() {
                Some(0) => "0".into(),
                Some(1) if std::ptr::eq(run, self.matrix.innermost()) => "1".into(),
                _ => {
                    self.emitter.int(&format!("{name}_{coordinate}"), run.strides[view]);
                    format!("p.{name}_{coordinate}")
                }
            };
            offset += &format!(" + {coordinate} * {lane_stride}");
        }

        if whole == "store" && self.matrix.expression.is_displaced() {
            let holder = if self.is_per_column(view - 1) { "columns." } else { "" };
            offset += &format!(" + {holder}operand{}.lane[0]", view - 1);
        }

        let (address, lanes) = (format!("p.{name} + ({offset})"), self.lanes);
        let is_ragged = !self.matrix.innermost().extent.is_multiple_of(lanes);
        let count = if is_ragged { "p.out_cols - col0".into() } else { lanes.to_string() };
        let (vector, elements) = (
            format!("{pack}.{whole}({address});"),
            format!("{pack}.{piecewise}({address}, {lane_stride}, {count});"),
        );
        match (lanes == 1 || (whole == "load" && lane_stride == "0"), self.matrix.has_vectors(view, lanes)) {
            (false, true) if is_ragged => format!("    if ({count} >= {lanes}) {vector} else {elements}\n"),
            (true, _) | (_, true) => format!("    {vector}\n"),
            _ => format!("    {elements}\n"),
        }
    }

    /// The members that hold the expression's operands, and the functions that load them.
    fn loads(&mut self) -> String {
        let [mut column_members, mut column_loads, mut members, mut loads, mut visits] =
            [const { String::new() }; 5];
        for (view, operand) in self.matrix.expression.views().enumerate() {
            let is_per_column = self.is_per_column(view);
            let (members, loads) = if is_per_column {
                (&mut column_members, &mut column_loads)
            } else {
                (&mut members, &mut loads)
            };
            line(
                members,
                format_args!(
                    "  Pack<{}, {}> operand{view};",
                    stored_type(operand.dtype),
                    self.lanes_of_load(view)
                ),
            );
            *loads += &self.access(view, &format!("operand{view}"), ["load", "gather"]);
            if !is_per_column {
                visits += &format!(" visit(operand{view});");
            }
        }
        let coordinates = self.coordinates();
        let bias = if self.has_added_bias { self.loaded(1).replace("columns.", "") } else { "0".into() };
        format!(
            "  struct Columns {{\n{column_members}  INLINE float bias(int i) const {{ return {bias}; }}
  INLINE void load(const Params& p, u32 col) {{
    u32 row = 0;\n{coordinates}{column_loads}  }}\n  }};\n{members}\
  INLINE void load(const Params& p, u32 row, u32 col) {{\n{coordinates}{loads}  }}
  template <class Visit> INLINE void for_each_operand(Visit visit) {{{visits} }}\n"
        )
    }

    /// Those members, and the function that turns a kernel's own results into a `Result` of this type.
    fn finishing(&mut self, stored: DType, check: RangeCheck) -> String {
        let (all_terms, lanes) = (computing_terms(&self.matrix.expression), self.lanes);
        let setter = finishing_setter(all_terms, lanes, check);
        self.postponed_relu = setter.as_ref().and(relu_before_quantize(all_terms));
        let terms = &all_terms[..all_terms.len() - usize::from(setter.is_some())];
        let may_overflow = self.emitter.checks_overflow
            && stored == DType::F16
            && !stays_in_range(all_terms, all_terms.len() - 1);
        let overflow = match check {
            _ if !may_overflow => "0",
            RangeCheck::Fast if lanes.is_multiple_of(2) => "pack.non_finite_bits()",
            _ => "overflows_half(results)",
        };
        let (computed, stored) = (stored_type(widened(terms[terms.len() - 1].1)), stored_type(stored));
        let (loads, terms, setter) =
            (self.loads(), self.terms(terms, "results"), setter.unwrap_or("set(results)".into()));
        format!(
            "  typedef Pack<{stored}, {lanes}> Result;\n{loads}  template <class T>
  INLINE u32 finish(const Params& p, const Columns& columns, const T (&head)[{lanes}], Result& pack) const {{
    {computed} results[{lanes}];\n{terms}    pack.{setter};\n    return {overflow};\n  }}\n"
        )
    }

    /// Lane `i` of the term at `index`, which is a load.
    fn loaded(&self, index: usize) -> String {
        let view = self.matrix.expression.terms[..index]
            .iter()
            .filter(|(term, _)| matches!(term, Term::Load(_)))
            .count();
        let holder = if self.is_per_column(view) { "columns." } else { "" };
        format!("{holder}operand{view}.wide({})", if self.lanes_of_load(view) == 1 { "0" } else { "i" })
    }

    /// A loop over the lanes that leaves the last term in the array `results`.
    fn terms(&mut self, terms: &[(Term, DType)], results: &str) -> String {
        let mut code = format!("    UNROLL for (int i = 0; i < {}; i++) {{\n", self.lanes);
        let division = division_before_quantize(computing_terms(&self.matrix.expression));
        for (index, (term, dtype)) in terms.iter().enumerate() {
            let value = match term {
                Term::Head => "head[i]".into(),
                Term::Apply(..) if index == 2 && self.has_added_bias => "t0".into(),
                Term::Apply(_, operands) if self.postponed_relu == Some(index) => format!("t{}", operands[0]),
                Term::Apply(_, operands) if division.is_some_and(|(at, _)| at == index) => {
                    let reciprocal = format!("{}_reciprocal", self.prefix);
                    self.emitter.float(&reciprocal, division.map_or(0.0, |(_, step)| step.recip()));
                    format!("steps_in(t{}, t{}, p.{reciprocal})", operands[0], operands[1])
                }
                Term::Load(_) => self.loaded(index),
                Term::Reshaped(_) => unreachable!("a matrix has plain loads only"),
                Term::Apply(Function::Cast, operands)
                    if *dtype == DType::F32 && matches!(terms[operands[0]].0, Term::Load(_)) =>
                {
                    self.loaded(operands[0])
                }
                Term::Scalar(value) => {
                    self.emitter.element(
                        &format!("{}_scalar{index}", self.prefix),
                        value.dtype,
                        value.elements[0],
                    );
                    format!("p.{}_scalar{index}", self.prefix)
                }
                // Storing rounds anyway.
                Term::Apply(Function::Cast, operands) if dtype.is_half() && index == terms.len() - 1 => {
                    format!("t{}", operands[0])
                }
                Term::Apply(Function::Cast, operands)
                    if *dtype == DType::F16
                        && self.emitter.checks_overflow
                        && !stays_in_range(terms, index) =>
                {
                    format!("p.check.rounded_to_half(t{})", operands[0])
                }
                Term::Apply(function, operands) => {
                    let names: Vec<_> = operands.iter().map(|operand| format!("t{operand}")).collect();
                    functions::spell(*function, &names, terms[operands[0]].1, *dtype)
                }
            };
            line(&mut code, format_args!("      {} t{index} = {value};", stored_type(widened(*dtype))));
        }
        code + &format!("      {results}[i] = t{};\n    }}\n", terms.len() - 1)
    }
}
