//! The operators that have fast code. Each cuts its work into blocks that fit the caches, for `umiak_simd`'s loops.

mod attention;
mod batched;
mod copy;
mod depthwise;
mod image;
mod kernel;
mod map;
mod panels;
mod product;
mod recurrent;
mod reduce;
mod resample;
mod rows;
mod source;
mod transposed;
mod winograd;

pub use attention::Attention;
pub use batched::BatchedProduct;
pub use copy::CopyElements;
pub use depthwise::Depthwise;
pub use image::{Plane, as_image};
pub use kernel::{Extent, Kernel, Lines};
pub use map::Map;
pub use panels::{Filters, Layout, Panels};
pub use product::Product;
pub use recurrent::Recurrent;
pub use reduce::ColumnFold;
pub use resample::{Resample, Taps};
pub use rows::RowWise;
pub use transposed::Transposed;
pub use winograd::Winograd;
