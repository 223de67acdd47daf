//! Spells sizes, memory and expressions for a resident loop. In its code `c0`, `c1` and so on are the coordinates.

use rustc_hash::FxHashMap;
use umiak_ir::DType;
use umiak_schedule::{Buffer, Expression, Function, Sink, Size, Term, View, product, widened};

use crate::emit::emitter::{Emitter, at_least_32_bits, line, stored_type};
use crate::emit::functions;
use crate::loops::{Residence, ResidentLoop};

pub const THREADS: usize = 512;

/// An extent that is 1 now is taken to be so always. A batch of one is common, and its code is much shorter.
pub fn settled(shape: &[Size]) -> Vec<Size> {
    shape.iter().map(|&extent| if extent == 1 { 1.into() } else { extent }).collect()
}

/// How many elements there are along `axes`.
pub fn count(shape: &[Size], axes: &[usize]) -> Size {
    product(&Vec::from_iter(axes.iter().map(|&axis| shape[axis])))
}

pub struct Writer<'a> {
    pub e: &'a mut Emitter,
    pub resident: &'a ResidentLoop,
    /// How many parts have been begun.
    pub parts: u64,
    numbers: Vec<Size>,
    divisors: Vec<Size>,
    pointers: FxHashMap<Buffer, usize>,
    fields: usize,
}

/// The position of `size` in the list, and whether it has just been added.
fn find_or_add(list: &mut Vec<Size>, size: Size) -> (usize, bool) {
    let found = list.iter().position(|known| known.is_same(size));
    list.extend(found.is_none().then_some(size));
    (found.unwrap_or(list.len() - 1), found.is_none())
}

impl<'a> Writer<'a> {
    pub fn new(e: &'a mut Emitter, resident: &'a ResidentLoop) -> Self {
        let (numbers, divisors, pointers) = Default::default();
        Self { e, resident, parts: 0, numbers, divisors, pointers, fields: 0 }
    }

    pub fn new_field(&mut self) -> String {
        self.fields += 1;
        format!("field{}", self.fields)
    }

    pub fn number(&mut self, size: Size) -> String {
        if let Some(value) = size.fixed() {
            return value.to_string();
        }
        let (position, is_new) = find_or_add(&mut self.numbers, size);
        if is_new {
            self.e.int(&format!("n{position}"), size);
        }
        format!("p.n{position}")
    }

    /// An element of a [`Known`](umiak_schedule::Known).
    pub fn element(&mut self, dtype: DType, value: Size) -> String {
        let name = self.new_field();
        self.e.element(&name, dtype, value);
        format!("p.{name}")
    }

    /// The `Check` of the current part.
    pub fn check(&self) -> String {
        format!("Check{{p.check.fault, p.check.step + {}}}", self.parts << ResidentLoop::PART_SHIFT)
    }

    /// Declares the coordinates along `axes`, outermost first, that `index` counts over.
    pub fn coordinates(&mut self, index: &str, shape: &[Size], axes: &[usize]) -> String {
        let Some(first) = axes.first() else { return String::new() };
        let (rest, outermost) = (format!("rest{first}"), axes.iter().find(|&&axis| !shape[axis].is(1)));
        let mut code = format!("    u32 {rest} = {index};");
        for axis in axes.iter().rev() {
            code += &match shape[*axis].fixed() {
                Some(1) => format!(" int c{axis} = 0;"),
                _ if Some(axis) == outermost => format!(" int c{axis} = {rest};"),
                Some(extent) => format!(" int c{axis} = {rest} % {0}; {rest} /= {0};", extent.max(1)),
                None => {
                    let (position, is_new) = find_or_add(&mut self.divisors, shape[*axis]);
                    if is_new {
                        self.e.divisor(&format!("d{position}"), shape[*axis]);
                    }
                    format!(" int c{axis} = p.d{position}.take({rest});")
                }
            };
        }
        code + "\n"
    }

    /// How far the element at the coordinates is from the view's first.
    pub fn offset(&mut self, view: &View) -> String {
        let mut code = String::from("0");
        for (axis, extent) in settled(&view.shape).into_iter().enumerate() {
            if !extent.is(1) && !view.strides[axis].is(0) {
                code += &format!(" + c{axis} * {}", self.number(view.strides[axis]));
            }
        }
        code
    }

    /// The type of the view's elements in memory.
    pub fn slot_type(&self, view: &View) -> &'static str {
        let is_local = self.resident.residences.contains_key(&view.buffer);
        stored_type(if is_local { at_least_32_bits(view.dtype) } else { view.dtype })
    }

    pub fn address(&mut self, view: &View, offset: &str) -> String {
        let slot = self.slot_type(view);
        let base = match self.resident.residences.get(&view.buffer) {
            Some(Residence::Iteration) => unreachable!("the iteration's number is only ever loaded"),
            Some(&Residence::Shared(start)) => {
                format!("reinterpret_cast<{slot}*>(memory + {})", self.number(start))
            }
            Some(&Residence::Exchanged(start)) => {
                let (start, distance) = (self.number(start), self.number(self.resident.exchanged_bytes));
                format!("reinterpret_cast<{slot}*>(memory + {start} + trip % 2 * {distance})")
            }
            None => {
                let count = self.pointers.len();
                let position = *self.pointers.entry(view.buffer).or_insert(count);
                if position == count {
                    self.e.pointer(&format!("g{position}"), &View { offset: 0.into(), ..view.clone() });
                }
                format!("p.g{position}")
            }
        };
        format!("({base} + ({} + {offset}))", self.number(view.offset))
    }

    pub fn load(&mut self, view: &View, offset: &str) -> String {
        match self.resident.residences.get(&view.buffer) {
            Some(Residence::Iteration) => "(p.first_iteration + trip)".into(),
            _ => format!("{}(*{})", stored_type(widened(view.dtype)), self.address(view, offset)),
        }
    }

    /// The element at the coordinates.
    pub fn load_here(&mut self, view: &View) -> String {
        let offset = self.offset(view);
        self.load(view, &offset)
    }

    /// Statements that leave the expression's value in `value`. `loads` spells each of its views.
    pub fn terms(&mut self, expression: &Expression, loads: Vec<String>) -> String {
        let (mut code, mut loads) = (String::new(), loads.into_iter());
        for (index, (term, dtype)) in expression.terms.iter().enumerate() {
            let value = match term {
                Term::Head => "head".into(),
                Term::Load(_) => loads.next().expect("each view has its load"),
                Term::Reshaped(_) => unreachable!("a loop is laid out without that ability"),
                Term::Scalar(value) => self.element(value.dtype, value.elements[0]),
                Term::Apply(Function::Cast, operands) if *dtype == DType::F16 && self.e.checks_overflow => {
                    format!("{}.rounded_to_half(t{})", self.check(), operands[0])
                }
                Term::Apply(function, operands) => {
                    let names: Vec<_> = operands.iter().map(|operand| format!("t{operand}")).collect();
                    functions::spell(*function, &names, expression.terms[operands[0]].1, *dtype)
                }
            };
            line(&mut code, format_args!("    {} t{index} = {value};", stored_type(widened(*dtype))));
        }
        code + &format!("    auto value = t{};\n", expression.result())
    }

    /// The same, for the element at the coordinates.
    pub fn evaluate(&mut self, expression: &Expression) -> String {
        let loads = expression.views().map(|view| self.load_here(view)).collect();
        self.terms(expression, loads)
    }

    /// Stores the sink's element at the coordinates, given its `head`.
    pub fn finish(&mut self, sink: &Sink) -> String {
        let (code, offset) = (self.evaluate(&sink.expression), self.offset(&sink.destination));
        format!("{code}    *{} = value;\n", self.address(&sink.destination, &offset))
    }
}
