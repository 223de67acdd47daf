//! What each back end makes of each Paddle operator. `umiak ops` and `docs/operators.md` both come from here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use umiak_paddle::{Format, OperatorInfo};

use crate::Backend;

/// What `tests/check --record` found on the operator corpus, by the back end's heading.
const RESULTS: [(&str, &str); 4] = [
    ("cpu", include_str!("../support/cpu.json")),
    ("cuda", include_str!("../support/cuda.json")),
    ("onnx", include_str!("../support/onnx.json")),
    ("tensorrt", include_str!("../support/tensorrt.json")),
];

#[derive(Default, Deserialize)]
struct Results {
    /// How many cases each operator passes, and has. Its name ends in `.legacy` for that format.
    operators: BTreeMap<String, [usize; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Yes,
    Partly,
    No,
    /// No case with Paddle's results has run there.
    Untested,
}

#[derive(Debug, Serialize)]
pub struct Support {
    pub level: Level,
    /// How many of the operator corpus's cases give Paddle's results. The others are refused.
    pub passed: usize,
    pub cases: usize,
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
            Self::Untested => "untested",
        }
    }
}

impl Support {
    fn cell(&self) -> String {
        let Self { level, passed, cases, .. } = self;
        if *level == Level::Partly && passed < cases {
            format!("partly ({passed}/{cases})")
        } else {
            level.word().into()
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
    Backend::listed().map(|(heading, _)| heading)
}

/// All operators, by family.
pub fn operators() -> Vec<Operator> {
    let results = |heading: &str| {
        let recorded = RESULTS.iter().find(|(name, _)| *name == heading);
        recorded.and_then(|(_, text)| serde_json::from_str::<Results>(text).ok()).unwrap_or_default()
    };
    let backends: Vec<_> =
        Backend::listed().map(|(heading, backend)| (heading, backend, results(heading))).collect();
    let describe = |info: OperatorInfo| Operator {
        backends: backends
            .iter()
            .map(|(heading, backend, results)| (*heading, support(&info, *backend, results)))
            .collect(),
        family: info.family,
        restriction: info.restriction,
        names: info.names,
    };
    umiak_paddle::operators().into_iter().map(describe).collect()
}

fn support(info: &OperatorInfo, backend: Backend, results: &Results) -> Support {
    let key = |&(name, format): &(&str, Format)| {
        if format == Format::Legacy { format!("{name}.legacy") } else { name.to_owned() }
    };
    let counts = info.saved_as.iter().filter_map(|spelling| results.operators.get(&key(spelling)));
    let [passed, cases] = counts.fold([0, 0], |sum, count| [sum[0] + count[0], sum[1] + count[1]]);
    let remarks = backend.implementation().restrictions().iter();
    let relevant = remarks.filter(|(operators, _)| operators.iter().any(|name| info.names.contains(name)));
    let note = relevant.map(|(_, remark)| remark.trim_end_matches('.')).collect::<Vec<_>>().join("; ");
    let level = match passed {
        _ if cases == 0 => Level::Untested,
        0 => Level::No,
        _ if passed < cases || !note.is_empty() => Level::Partly,
        _ => Level::Yes,
    };
    Support { level, passed, cases, note }
}

const PAGE_INTRODUCTION: &str = "\
# Operators

<!-- Generated: run `scripts/test support`. -->

The Paddle operators that Umiak converts, in both file formats, and what each back end makes of them. \
`umiak ops` prints the same, and `umiak inspect MODEL` checks one model. A row gives PIR's name first, then \
older names. In-place forms, whose names end in `_`, are converted too. A note without a back end's name \
holds for all of them.

The cells are results on the [operator corpus](testing.md#paddle-is-the-oracle). The `tensorrt` column is the \
layer plan, run on the CPU.

| Cell | Meaning |
|---|---|
| yes | Every case with this operator gives Paddle's results |
| partly | The back end has a note, or refuses some cases, as in `partly (6/8)` |
| no | It refuses every case |
| untested | It has run no case, mostly because Paddle has no CPU kernel to compare with |
";

const UNCONVERTED_INTRODUCTION: &str = "
## Not converted

The other forward operators of Paddle 2.6 and 3.3. Gradients, the primitives of automatic differentiation (`*_p`), \
operators on sparse tensors and those for one maker's chips (`*_xpu`) are refused too. An operator that no output \
depends on is dropped, and `--custom-op` passes any through to ONNX.

| Why not | Operators |
|---|---|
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
            let levels: Vec<_> = operator.backends.values().map(Support::cell).collect();
            let notes = operator.notes().replace('|', "\\|");
            page += &format!("| `{}` | {} | {notes} |\n", operator.names.join("`, `"), levels.join(" | "));
        }
    }
    page += UNCONVERTED_INTRODUCTION;
    for (reason, names) in umiak_paddle::UNCONVERTED {
        page += &format!(
            "| {}{} | `{}` |\n",
            reason[..1].to_uppercase(),
            &reason[1..],
            names.replace(' ', "`, `")
        );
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
        let remarks = Backend::listed().flat_map(|(_, backend)| backend.implementation().restrictions());
        let unknown: Vec<_> =
            remarks.flat_map(|(names, _)| *names).filter(|name| !known.contains(name)).collect();
        assert!(unknown.is_empty(), "{unknown:?}");
        assert!(backend_names().is_sorted());
    }

    #[test]
    fn every_listed_back_end_has_results_that_parse() {
        assert!(backend_names().eq(RESULTS.map(|(heading, _)| heading)));
        RESULTS.iter().for_each(|(_, text)| drop(serde_json::from_str::<Results>(text).unwrap()));
    }
}
