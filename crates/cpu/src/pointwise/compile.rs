//! Turns an expression into instructions on floats. Bools and 8-bit levels are exact as floats.

use umiak_ir::{Activation, Binary, DType, Unary};
use umiak_schedule::Function;
use umiak_simd::{Format, Function as Simd};

use crate::bound::{Expression, Term, View};

pub fn format_of(dtype: DType) -> Option<Format> {
    match dtype {
        DType::F32 => Some(Format::F32),
        DType::I8 => Some(Format::I8),
        DType::U8 | DType::Bool => Some(Format::U8),
        _ => None,
    }
}

/// Whether a function from `operand`, the type of its first operand, to `result` has instructions.
fn is_vectorised(function: Function, operand: DType, result: DType) -> bool {
    let is_real = result == DType::F32;
    match function {
        Function::Unary(Unary::Not) | Function::Binary(Binary::And | Binary::Or | Binary::Xor) => {
            result == DType::Bool
        }
        Function::Unary(kind) => {
            use Unary::*;
            operand == DType::F32
                && matches!(kind, Neg | Abs | Floor | Ceil | Round | Exp | Sqrt | Reciprocal | IsNan | IsInf)
        }
        Function::Activation(Activation::Clip { min, max }) => !min.is_nan() && !max.is_nan(),
        Function::Activation(kind) => !matches!(kind, Activation::Softplus | Activation::Elu { .. }),
        Function::Binary(Binary::Mod | Binary::Pow) => false,
        Function::Binary(Binary::Min | Binary::Max | Binary::Equal | Binary::Less | Binary::LessEqual) => {
            true
        }
        Function::Binary(_) | Function::Scale => is_real,
        Function::Cast => is_real || result == DType::Bool || operand == DType::Bool,
        Function::Where | Function::Quantize => true,
        Function::Displace => false,
    }
}

pub fn supports(expression: &Expression) -> bool {
    let has_format = |term: usize| format_of(expression.terms[term].1).is_some();
    let has_instructions = |(term, dtype): &(Term, DType)| match term {
        Term::Apply(function, operands) => {
            operands.iter().all(|&operand| has_format(operand))
                && is_vectorised(*function, expression.terms[operands[0]].1, *dtype)
        }
        _ => true,
    };
    has_format(expression.result()) && expression.terms.iter().all(has_instructions)
}

/// Where an instruction finds a value, or puts one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Head,
    Out,
    View(usize),
    Register(usize),
    Scalar(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Map(Simd),
    /// Scales the first operand, and changes its format and strides.
    Convert(f32),
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub operation: Operation,
    /// A function with fewer operands has its first one repeated.
    pub operands: [Place; 3],
    pub result: Place,
}

pub struct Code<'a> {
    pub instructions: Vec<Instruction>,
    pub views: Vec<&'a View>,
    pub scalars: Vec<f32>,
    pub registers: usize,
}

/// What the compiler needs to know of the memory around an expression.
pub struct Target<'t> {
    /// The term that the kernel supplies, if any. Nothing before it is computed.
    pub head: Option<usize>,
    /// Whether a vector can be loaded straight from a view.
    pub is_readable: &'t dyn Fn(&View) -> bool,
    pub format: Format,
    pub is_contiguous: bool,
}

/// The expression is [supported](supports).
pub fn compile<'a>(expression: &'a Expression, target: &Target) -> Code<'a> {
    let code = Code { instructions: Vec::new(), views: Vec::new(), scalars: Vec::new(), registers: 0 };
    let mut compiler = Compiler { expression, target, code, places: vec![None; expression.terms.len()] };
    compiler.store(expression.result());
    reuse_registers(&mut compiler.code);
    compiler.code
}

struct Compiler<'a, 't> {
    expression: &'a Expression,
    target: &'t Target<'t>,
    /// Until registers are reused, each has the number of the instruction that fills it.
    code: Code<'a>,
    places: Vec<Option<Place>>,
}

impl<'a> Compiler<'a, '_> {
    fn applied(&self, term: usize) -> Option<(Function, &'a [usize])> {
        match &self.expression.terms[term].0 {
            Term::Apply(function, operands) if self.target.head != Some(term) => Some((*function, operands)),
            _ => None,
        }
    }

    /// The term as another one times a number, which a conversion applies for free.
    fn scaled(&self, term: usize) -> (usize, f32) {
        if let Some((Function::Scale | Function::Binary(Binary::Mul), &[x, factor])) = self.applied(term)
            && let Term::Scalar(factor) = &self.expression.terms[factor].0
        {
            return (x, factor.to_f32s()[0]);
        }
        (term, 1.0)
    }

    /// The view that the term only loads, or loads and makes floats of.
    fn loaded(&self, term: usize) -> Option<&'a View> {
        match (&self.expression.terms[term], self.applied(term)) {
            ((Term::Load(view), _), _) => Some(view),
            ((_, DType::F32), Some((Function::Cast, &[x]))) => self.loaded(x),
            _ => None,
        }
    }

    fn store(&mut self, result: usize) {
        let (term, scale) = match self.applied(result) {
            Some((Function::Quantize, &[x])) if self.target.format != Format::F32 => self.scaled(x),
            _ => self.scaled(result),
        };
        let source = match self.loaded(term) {
            Some(view) => self.view(view),
            None => self.value(term),
        };
        let is_plain = scale == 1.0 && self.target.format == Format::F32;
        match self.code.instructions.last_mut() {
            Some(last) if is_plain && self.target.is_contiguous && last.result == source => {
                last.result = Place::Out
            }
            _ => self.code.instructions.push(Instruction {
                operation: Operation::Convert(scale),
                operands: [source; 3],
                result: Place::Out,
            }),
        }
    }

    fn view(&mut self, view: &'a View) -> Place {
        self.code.views.push(view);
        Place::View(self.code.views.len() - 1)
    }

    fn scalar(&mut self, value: f32) -> Place {
        self.code.scalars.push(value);
        Place::Scalar(self.code.scalars.len() - 1)
    }

    fn emit(&mut self, operation: Operation, given: &[Place]) -> Place {
        let (mut operands, result) = ([given[0]; 3], Place::Register(self.code.instructions.len()));
        operands[..given.len()].copy_from_slice(given);
        self.code.instructions.push(Instruction { operation, operands, result });
        result
    }

    /// A function of some places, then some numbers.
    fn map(&mut self, function: Simd, places: &[Place], numbers: &[f32]) -> Place {
        let mut operands = places.to_vec();
        for &number in numbers {
            operands.push(self.scalar(number));
        }
        self.emit(Operation::Map(function), &operands)
    }

    fn value(&mut self, term: usize) -> Place {
        let place = self.places[term].unwrap_or_else(|| self.compute(term));
        *self.places[term].insert(place)
    }

    fn compute(&mut self, term: usize) -> Place {
        if self.target.head == Some(term) {
            return Place::Head;
        }
        let (unscaled, scale) = self.scaled(term);
        if let Some(view) = self.loaded(unscaled) {
            let place = self.view(view);
            let is_ready = unscaled == term && (self.target.is_readable)(view);
            return if is_ready { place } else { self.emit(Operation::Convert(scale), &[place]) };
        }
        match &self.expression.terms[term] {
            (Term::Scalar(value), _) => self.scalar(value.to_f32s()[0]),
            (Term::Apply(function, operands), dtype) => self.apply(*function, operands, *dtype),
            _ => unreachable!("loads and the head have been placed"),
        }
    }

    /// A sum of a product and another term, where the product's rounding does not matter.
    fn multiply_add(&mut self, [product, addend]: [usize; 2]) -> Option<Place> {
        let (function, factors) = self.applied(product)?;
        let is_fusable = function == Function::Scale
            || (function == Function::Binary(Binary::Mul) && self.target.head.is_some());
        let is_conversion = self.loaded(factors[0]).is_some_and(|view| view.dtype != DType::F32);
        if !is_fusable || is_conversion || self.places[product].is_some() {
            return None;
        }
        let operands = [factors[0], factors[1], addend].map(|term| self.value(term));
        Some(self.map(Simd::MulAdd, &operands, &[]))
    }

    fn apply(&mut self, function: Function, terms: &[usize], dtype: DType) -> Place {
        if let (Function::Binary(Binary::Add), &[a, b]) = (function, terms)
            && let Some(sum) = self.multiply_add([a, b]).or_else(|| self.multiply_add([b, a]))
        {
            return sum;
        }
        let operands: Vec<_> = terms.iter().map(|&term| self.value(term)).collect();
        match function {
            Function::Unary(kind) => self.unary(kind, operands[0]),
            Function::Activation(kind) => self.activation(kind, operands[0]),
            Function::Binary(kind) => self.binary(kind, &operands),
            Function::Scale => self.map(Simd::Mul, &operands, &[]),
            Function::Where => self.map(Simd::Select, &operands, &[]),
            Function::Cast if dtype == DType::Bool => self.map(Simd::Select, &operands, &[1.0, 0.0]),
            Function::Cast => operands[0],
            Function::Displace => unreachable!("the CPU does not ask for these"),
            Function::Quantize => {
                let mut level = self.map(Simd::Round, &operands[..1], &[]);
                if let Some(&zero) = operands.get(1) {
                    level = self.map(Simd::Add, &[level, zero], &[]);
                }
                self.map(Simd::Clamp, &[level], &[dtype.range().0 as f32, dtype.range().1 as f32])
            }
        }
    }

    fn unary(&mut self, kind: Unary, x: Place) -> Place {
        match kind {
            Unary::Neg => self.map(Simd::Mul, &[x], &[-1.0]),
            Unary::Abs => self.map(Simd::Abs, &[x], &[]),
            Unary::Floor => self.map(Simd::Floor, &[x], &[]),
            Unary::Ceil => self.map(Simd::Ceil, &[x], &[]),
            Unary::Round => self.map(Simd::Round, &[x], &[]),
            Unary::Exp => self.map(Simd::Exp, &[x], &[]),
            Unary::Sqrt => self.map(Simd::Sqrt, &[x], &[]),
            Unary::Not => self.map(Simd::Equal, &[x], &[0.0]),
            Unary::Reciprocal => {
                let one = self.scalar(1.0);
                self.map(Simd::Div, &[one, x], &[])
            }
            Unary::IsNan => {
                let is_number = self.map(Simd::Equal, &[x, x], &[]);
                self.unary(Unary::Not, is_number)
            }
            Unary::IsInf => {
                let magnitude = self.unary(Unary::Abs, x);
                self.map(Simd::Equal, &[magnitude], &[f32::INFINITY])
            }
            _ => unreachable!("{kind:?} is not vectorised"),
        }
    }

    fn activation(&mut self, kind: Activation, x: Place) -> Place {
        match kind {
            Activation::Relu => self.map(Simd::Clamp, &[x], &[0.0, f32::INFINITY]),
            Activation::Clip { min, max } => self.map(Simd::Clamp, &[x], &[min, max]),
            Activation::LeakyRelu { slope } => self.map(Simd::PRelu, &[x], &[slope]),
            Activation::Sigmoid => self.map(Simd::Sigmoid, &[x], &[]),
            Activation::Tanh => self.map(Simd::Tanh, &[x], &[]),
            Activation::HardSwish => self.map(Simd::HardSwish, &[x], &[]),
            Activation::Silu => self.map(Simd::Silu, &[x], &[]),
            Activation::Gelu => self.map(Simd::Gelu, &[x], &[]),
            Activation::GeluTanh => self.map(Simd::GeluTanh, &[x], &[]),
            Activation::Mish => self.map(Simd::Mish, &[x], &[]),
            Activation::HardSigmoid { slope, offset } => {
                let line = self.map(Simd::MulAdd, &[x], &[slope, offset]);
                self.map(Simd::Clamp, &[line], &[0.0, 1.0])
            }
            Activation::Softsign => {
                let magnitude = self.unary(Unary::Abs, x);
                let divisor = self.map(Simd::Add, &[magnitude], &[1.0]);
                self.map(Simd::Div, &[x, divisor], &[])
            }
            Activation::Softplus | Activation::Elu { .. } => unreachable!("{kind:?} is not vectorised"),
        }
    }

    fn binary(&mut self, kind: Binary, operands: &[Place]) -> Place {
        let function = match kind {
            Binary::Add => Simd::Add,
            Binary::Sub => Simd::Sub,
            Binary::Mul => Simd::Mul,
            Binary::Div | Binary::FloorDiv => Simd::Div,
            Binary::Min | Binary::And => Simd::Min,
            Binary::Max | Binary::Or => Simd::Max,
            Binary::PRelu => Simd::PRelu,
            Binary::Equal | Binary::Xor => Simd::Equal,
            Binary::Less => Simd::Less,
            Binary::LessEqual => Simd::LessEqual,
            Binary::Mod | Binary::Pow => unreachable!("{kind:?} is not vectorised"),
        };
        let result = self.map(function, operands, &[]);
        match kind {
            Binary::FloorDiv => self.unary(Unary::Floor, result),
            Binary::Xor => self.unary(Unary::Not, result),
            _ => result,
        }
    }
}

/// Gives a register whose value is dead to the next result, so that few of them are in the cache.
fn reuse_registers(code: &mut Code) {
    let count = code.instructions.len();
    let mut last_reads = vec![0; count];
    for (time, instruction) in code.instructions.iter().enumerate() {
        for operand in instruction.operands {
            if let Place::Register(register) = operand {
                last_reads[register] = time;
            }
        }
    }
    // For each real register, when its value is last read.
    let (mut busy_until, mut renamed) = (Vec::new(), vec![0; count]);
    for (time, instruction) in code.instructions.iter_mut().enumerate() {
        for operand in &mut instruction.operands {
            if let Place::Register(register) = operand {
                *register = renamed[*register];
            }
        }
        if let Place::Register(register) = &mut instruction.result {
            *register = busy_until.iter().position(|&last| last <= time).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(*register + 1), 0);
            (busy_until[*register], renamed[time]) = (last_reads[time], *register);
        }
    }
    code.registers = busy_until.len();
}
