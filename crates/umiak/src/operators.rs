//! What each back end makes of each Paddle operator. `umiak ops` and `docs/operators.md` both come from here.

use std::collections::BTreeMap;

use serde::Serialize;

/// Paddle operators that a remark applies to, and the remark.
type Remarks = &'static [(&'static [&'static str], &'static str)];

/// Each back end, with what it refuses always and what it refuses or changes in some forms.
const BACKENDS: &[(&str, Remarks, Remarks)] = &[
    ("cpu", &[], &[]),
    ("cuda", umiak_cuda::REFUSED, umiak_cuda::RESTRICTED),
    ("onnx", &[], umiak_onnx::RESTRICTED),
    ("tensorrt", umiak_tensorrt::REFUSED, umiak_tensorrt::RESTRICTED),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Yes,
    Partly,
    No,
}

#[derive(Debug, Serialize)]
pub struct Support {
    pub level: Level,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Debug, Serialize)]
pub struct Operator {
    pub family: &'static str,
    /// PIR's name, then any others.
    pub names: Vec<&'static str>,
    /// The forms that no back end takes.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub restriction: &'static str,
    pub backends: BTreeMap<&'static str, Support>,
}

impl Level {
    pub fn word(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::Partly => "partly",
            Self::No => "no",
        }
    }
}

impl Operator {
    /// The restriction, then each back end's note.
    pub fn notes(&self) -> String {
        let notes = self.backends.iter().filter(|(_, support)| !support.note.is_empty());
        let notes = notes.map(|(backend, support)| format!("{backend}: {}", support.note));
        let all = [self.restriction.to_owned()].into_iter().filter(|text| !text.is_empty()).chain(notes);
        all.map(|text| format!("{}.", text.trim_end_matches('.'))).collect::<Vec<_>>().join(" ")
    }
}

/// In the order of [`Operator::backends`].
pub fn backend_names() -> impl Iterator<Item = &'static str> {
    BACKENDS.iter().map(|(name, ..)| *name)
}

/// All operators, by family.
pub fn operators() -> Vec<Operator> {
    let describe = |info: umiak_paddle::OperatorInfo| {
        let supports = BACKENDS
            .iter()
            .map(|&(name, refused, restricted)| (name, support(&info.names, refused, restricted)));
        Operator {
            backends: supports.collect(),
            family: info.family,
            restriction: info.restriction,
            names: info.names,
        }
    };
    umiak_paddle::operators().into_iter().map(describe).collect()
}

fn support(names: &[&str], refused: Remarks, restricted: Remarks) -> Support {
    let about = |remarks: Remarks| {
        let relevant =
            remarks.iter().filter(|(operators, _)| operators.iter().any(|name| names.contains(name)));
        relevant.map(|(_, remark)| remark.trim_end_matches('.')).collect::<Vec<_>>().join("; ")
    };
    match (about(refused), about(restricted)) {
        (note, _) if !note.is_empty() => Support { level: Level::No, note },
        (_, note) if !note.is_empty() => Support { level: Level::Partly, note },
        (_, note) => Support { level: Level::Yes, note },
    }
}

const PAGE_INTRODUCTION: &str = "\
# Operators

<!-- Generated: run `umiak ops --markdown > docs/operators.md`. -->

The Paddle operators that Umiak converts, in both file formats, and what each back end makes of them. \
`umiak ops` prints the same, and `umiak inspect MODEL` checks one model. A row gives PIR's name first, then \
older names. In-place forms, whose names end in `_`, are converted too. A note without a back end's name \
holds for all of them.
";

/// The page `docs/operators.md`.
pub fn markdown() -> String {
    let names: Vec<_> = backend_names().collect();
    let header =
        format!("| Operator | {} | Notes |\n|{}\n", names.join(" | "), "---|".repeat(names.len() + 2));
    let mut page = PAGE_INTRODUCTION.to_owned();
    for family in operators().chunk_by(|a, b| a.family == b.family) {
        page += &format!("\n## {}\n\n{header}", family[0].family);
        for operator in family {
            let levels: Vec<_> = operator.backends.values().map(|support| support.level.word()).collect();
            let notes = operator.notes().replace('|', "\\|");
            page += &format!("| `{}` | {} | {notes} |\n", operator.names.join("`, `"), levels.join(" | "));
        }
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_page_is_current() {
        let page = include_str!("../../../docs/operators.md").replace("\r\n", "\n");
        assert!(page == markdown(), "run `umiak ops --markdown > docs/operators.md`");
    }

    #[test]
    fn remarks_are_about_real_operators_and_back_ends_are_sorted() {
        let known: Vec<_> = operators().into_iter().flat_map(|operator| operator.names).collect();
        let remarks = BACKENDS.iter().flat_map(|(_, refused, restricted)| refused.iter().chain(*restricted));
        let unknown: Vec<_> =
            remarks.flat_map(|(names, _)| *names).filter(|name| !known.contains(name)).collect();
        assert!(unknown.is_empty(), "{unknown:?}");
        assert!(backend_names().is_sorted());
    }
}
