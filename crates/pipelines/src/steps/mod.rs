//! The steps before a network, as its YAML file lists them.
//!
//! Those that resize or crop run on the host, in OpenCV's or Pillow's arithmetic. Normalising, padding and
//! the change of layout are done by the graph.

mod formula;
mod read;
mod recipe;
mod sizing;

pub(crate) use self::recipe::{Prepared, Recipe};
