//! Packed weights, which the plans for all input sizes share.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::FxHashMap;
use umiak_ir::{Result, Tensor};
use umiak_schedule::Buffer;

use crate::bound::{Expression, Term, View};
use crate::constants::Constants;
use crate::kernels::Panels;
use crate::memory::Slabs;

/// How weights are packed, besides what follows from their shape.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Matrix { is_integer: bool },
    Filters { is_integer: bool, groups: usize },
    Winograd { side: usize },
    Depthwise,
    Transposed,
    Recurrent,
}

/// A term of the weights' expression. A constant is known by its address, as it is the same in every schedule.
#[derive(PartialEq, Eq, Hash)]
enum Part {
    Load(View),
    Scalar(Tensor),
    Function(String),
}

struct Entry {
    /// They live as long as a plan uses them.
    panels: Weak<Panels>,
    /// Keeps the key's addresses from being reused.
    _sources: Vec<Tensor>,
}

#[derive(Default)]
struct Store {
    entries: FxHashMap<(Form, Vec<Part>), Entry>,
    slabs: Slabs,
}

#[derive(Default)]
pub struct Weights(Mutex<Store>);

impl Weights {
    /// `pack` gets the row-major elements of `source`, which reads only constants, unless they are already packed.
    pub fn packed(
        &self,
        (constants, source, shape): (&Constants, &Expression, &[usize]),
        form: Form,
        pack: &dyn Fn(&Tensor, &mut Slabs) -> Result<Panels>,
    ) -> Result<Arc<Panels>> {
        let tensor = |view: &View| constants.get(view.buffer).expect("weights are constant");
        let part = |(term, dtype): &(Term, _)| match term {
            Term::Load(view) => Part::Load(View {
                buffer: Buffer::Constant(tensor(view).bytes().as_ptr().addr()),
                ..view.clone()
            }),
            Term::Scalar(value) => Part::Scalar(value.clone()),
            _ => Part::Function(format!("{term:?} {dtype} {shape:?}")),
        };
        let key = (form, source.terms.iter().map(part).collect());
        let Store { entries, slabs } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(panels) = entries.get(&key).and_then(|entry| entry.panels.upgrade()) {
            return Ok(panels);
        }
        let panels = Arc::new(pack(&constants.evaluate(source, shape)?, slabs)?);
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.panels.strong_count() > 0);
        }
        let sources = source.views().map(tensor).cloned().collect();
        entries.insert(key, Entry { panels: Arc::downgrade(&panels), _sources: sources });
        Ok(panels)
    }
}
