//! Borders, rectangles and polygons, with the rounding of OpenCV and Clipper.

mod borders;
mod offset;
mod polygon;
mod rectangle;

pub(crate) use self::borders::Mask;
pub(crate) use self::offset::grow;
pub(crate) use self::polygon::{Point, bounds, cover, distance};
pub(crate) use self::rectangle::least_rectangle;
