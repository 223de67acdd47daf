//! Drawing answers on their images.

mod answers;
mod fonts;
mod shapes;
