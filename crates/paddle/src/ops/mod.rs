//! The operator table. Each family's module holds its converters and their rows.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod boxes;
mod complex;
mod control;
mod convolution;
mod create;
mod decoding;
mod detection;
mod diagonal;
mod fourier;
mod fused;
mod gather;
mod image;
mod indices;
mod join;
mod linalg;
mod logic;
mod losses;
mod matmul;
mod normalization;
mod order;
mod pooling;
mod proposals;
mod quantize;
mod rearrange;
mod recurrent;
mod reduce;
mod resample;
mod rounding;
mod rows;
mod scan;
mod scatter;
mod segments;
mod sequence;
mod shape;
mod signal;
mod slice;
mod special;
mod statistics;
mod suppression;
mod unary;
mod unconverted;
mod window;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub(crate) use self::complex::{OnComplex, on_complex};
pub(crate) use self::rows::NEEDS_OFFSETS;
pub(crate) use self::shape::{Squeezed, squeezed};
pub use self::unconverted::UNCONVERTED;
pub(crate) use self::unconverted::why_unconverted;
use crate::Format;
use crate::convert::{LEGACY_ONLY, Operator, Signature};

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Quantization", quantize::OPERATORS),
    ("Matrix products", matmul::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Convolution", convolution::OPERATORS),
    ("Pooling", pooling::OPERATORS),
    ("Normalization", normalization::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Functions of one tensor", unary::OPERATORS),
    ("Special functions", special::OPERATORS),
    ("Arithmetic", arithmetic::OPERATORS),
    ("Comparison and logic", logic::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Scans", scan::OPERATORS),
    ("Ordering", order::OPERATORS),
    ("Statistics", statistics::OPERATORS),
    ("Losses", losses::OPERATORS),
    ("Creation", create::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Rearranging and padding", rearrange::OPERATORS),
    ("Image rearrangement", image::OPERATORS),
    ("Diagonals and triangles", diagonal::OPERATORS),
    ("Joining and splitting", join::OPERATORS),
    ("Slicing", slice::OPERATORS),
    ("Gathering", gather::OPERATORS),
    ("Scattering", scatter::OPERATORS),
    ("Segments and graphs", segments::OPERATORS),
    ("Resampling", resample::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Detection", detection::OPERATORS),
    ("Non-maximum suppression", suppression::OPERATORS),
    ("Region proposals", proposals::OPERATORS),
    ("Decoding", decoding::OPERATORS),
    ("Sequences without padding", sequence::OPERATORS),
    ("Linear algebra", linalg::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Complex numbers", complex::OPERATORS),
    ("Control flow and tensor arrays", control::OPERATORS),
];

/// An operator that Umiak converts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperatorInfo {
    /// A heading, such as `Pooling`.
    pub family: &'static str,
    /// PIR's name, then any others. PIR's in-place forms, which end in `_`, are converted too.
    pub names: Vec<&'static str>,
    /// Each name and format that stands for this operator. A few names mean another one in the other format.
    pub saved_as: Vec<(&'static str, Format)>,
    /// The forms that are refused. Empty if there are none.
    pub restriction: &'static str,
}

/// All operators, by family.
pub fn operators() -> Vec<OperatorInfo> {
    let info = |family, operator: &Operator| OperatorInfo {
        family,
        names: operator.all_names().collect(),
        saved_as: (operator.all_names())
            .flat_map(|name| [(name, Format::Legacy), (name, Format::Pir)])
            .filter(|&(name, format)| {
                find(name, format).is_some_and(|row| row.operator.names == operator.names)
            })
            .collect(),
        restriction: operator.restriction,
    };
    FAMILIES
        .iter()
        .flat_map(|&(family, rows)| rows.iter().map(move |operator| info(family, operator)))
        .collect()
}

pub(crate) struct Row {
    pub family: &'static str,
    pub operator: Operator,
    pub signature: Signature,
}

impl Row {
    /// Whether it is of a family whose operators mostly treat each element by itself.
    pub fn is_mostly_pointwise(&self) -> bool {
        matches!(
            self.family,
            "Activations"
                | "Functions of one tensor"
                | "Special functions"
                | "Arithmetic"
                | "Comparison and logic"
        )
    }
}

/// The row for an operator's name in a file of this format.
pub(crate) fn find(kind: &str, format: Format) -> Option<&'static Row> {
    static ROWS: LazyLock<FxHashMap<&str, Row>> = LazyLock::new(|| {
        let operators =
            FAMILIES.iter().flat_map(|&(family, rows)| rows.iter().map(move |&row| (family, row)));
        let row = |family, operator: Operator| Row {
            family,
            operator,
            signature: Signature::parse(operator.signature),
        };
        operators
            .flat_map(|(family, operator)| {
                operator.names.split(' ').map(move |name| (name, row(family, operator)))
            })
            .collect()
    });
    let legacy_only = (format == Format::Legacy).then(|| ROWS.get(format!("{LEGACY_ONLY}{kind}").as_str()));
    legacy_only.flatten().or_else(|| ROWS.get(kind)).or_else(|| ROWS.get(kind.strip_suffix('_')?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_converted_operator_has_an_excuse() {
        let names = super::operators().into_iter().flat_map(|operator| operator.names);
        let excused: Vec<_> = names.filter(|name| super::why_unconverted(name).is_some()).collect();
        assert!(excused.is_empty(), "{excused:?}");
    }

    #[test]
    fn no_name_has_two_rows() {
        let mut names: Vec<_> =
            super::FAMILIES.iter().flat_map(|family| family.1).flat_map(|row| row.names.split(' ')).collect();
        names.sort_unstable();
        let repeated: Vec<_> = names.windows(2).filter(|pair| pair[0] == pair[1]).collect();
        assert!(repeated.is_empty(), "{repeated:?}");
    }
}
