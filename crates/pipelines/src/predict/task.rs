//! What a model does, as its YAML file shows.

use std::fmt;

use umiak_ir::{Result, bail};

use crate::models::Config;

/// What a model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// Gives the likeliest labels of the whole image.
    Classification,
    /// Gives boxes with labels, of objects or of the parts of a page.
    Detection,
    /// Gives a label for each pixel.
    Segmentation,
    /// Gives the rows and cells of a table.
    Table,
    /// Gives a formula as LaTeX.
    Formula,
    /// Gives the boxes of lines of text.
    TextDetection,
    /// Gives the text of one line.
    TextRecognition,
}

impl Task {
    pub(super) fn of(config: &Config) -> Result<Self> {
        let root = config.fields();
        let after = root.get("PostProcess");
        let named = after.get("name").text()?.or(root.get("_Attributes").get("model_type").text()?);
        let first_key = || Ok::<_, umiak_ir::Error>(after.entries()?.into_iter().next().map(|(key, _)| key));
        Ok(match named.as_deref() {
            Some("DBPostProcess" | "DistillationDBPostProcess") => Self::TextDetection,
            Some("CTCLabelDecode" | "DistillationCTCLabelDecode") => Self::TextRecognition,
            Some("TableLabelDecode") => Self::Table,
            Some("UniMERNetDecode" | "LaTeXOCRDecode") => Self::Formula,
            Some("classifier") => Self::Classification,
            Some("detector") => Self::Detection,
            Some("segmenter") => Self::Segmentation,
            Some(other) => bail!(Unsupported, "it ends in `{other}`, which Umiak does not know"),
            None if after.has("Topk") || after.has("MultiLabelThreshOutput") => Self::Classification,
            None if root.has("Preprocess") => Self::Detection,
            None if root.has("Deploy") => Self::Segmentation,
            None => match first_key()? {
                Some(other) => bail!(Unsupported, "it ends in `{other}`, which Umiak does not know"),
                None => bail!(Unsupported, "it names no task that Umiak knows"),
            },
        })
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classification => "classification",
            Self::Detection => "detection",
            Self::Segmentation => "segmentation",
            Self::Table => "table",
            Self::Formula => "formula",
            Self::TextDetection => "text detection",
            Self::TextRecognition => "text recognition",
        })
    }
}

/// The names of a model's classes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Labels(Vec<String>);

impl Labels {
    pub fn read(config: &Config) -> Result<Self> {
        let (root, after) = (config.fields(), config.fields().get("PostProcess"));
        let lists =
            [root, after.get("Topk"), after.get("MultiLabelThreshOutput")].map(|map| map.get("label_list"));
        let list =
            lists.into_iter().chain([root.get("_Attributes").get("labels")]).find(|list| list.is_list());
        Ok(Self(list.map_or(Ok(None), |list| list.texts())?.unwrap_or_default()))
    }

    /// A class without a name is called by its number.
    pub fn name(&self, class: usize) -> String {
        self.0.get(class).cloned().unwrap_or_else(|| class.to_string())
    }
}
