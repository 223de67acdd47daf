//! The words of a line, and their boxes, from the steps at which their characters were recognised.

use super::characters::Reading;
use crate::geometry::Point;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Each is a word of its own.
    Ideograph,
    Letter,
    Symbol,
}

/// How a line was turned before it was recognised.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    pub is_vertical: bool,
    pub is_upside_down: bool,
}

/// As in PaddleX, spaces and punctuation are words too, so that the words make up the line.
pub(super) fn words(reading: &Reading, corners: &[Point; 4], turns: Turns) -> Vec<(String, [i32; 4])> {
    let [[left, top], [right, _], [_, bottom], _] = *corners;
    let (origin, extent) = if turns.is_vertical { (top, bottom - top) } else { (left, right - left) };
    let step = f64::from(extent) / reading.length;
    let word = |characters: &[Marked], start: f64, end: f64| {
        let place = |at: f64| (at as i32).max(0).min(extent);
        let (start, end) = (place(start), place(end));
        let (start, end) = if turns.is_upside_down { (extent - end, extent - start) } else { (start, end) };
        let (start, end) = (origin + start, origin + end);
        let text = characters.iter().map(|marked| marked.character).collect();
        (text, if turns.is_vertical { [left, start, right, end] } else { [start, top, end, bottom] })
    };
    let marked = mark(&reading.steps);
    let runs: Vec<_> = marked.chunk_by(|a, b| a.kind == b.kind).collect();
    let span = |run: &[Marked]| (run[0].step, run[run.len() - 1].step + 1.0);
    let ideographs = runs.iter().filter(|run| run[0].kind == Kind::Ideograph && run.len() > 1);
    let pitches: Vec<_> =
        ideographs.map(|run| (span(run).1 - span(run).0) * step / (run.len() - 1) as f64).collect();
    let pitch = match pitches.len() {
        0 => f64::from(extent) / marked.len() as f64,
        count => pitches.iter().sum::<f64>() / count as f64,
    };
    let mut words = Vec::new();
    for run in runs {
        if run[0].kind == Kind::Ideograph {
            let centre = |one: &[Marked]| (one[0].step + 0.5) * step;
            words.extend(
                run.chunks(1).map(|one| word(one, centre(one) - pitch / 2.0, centre(one) + pitch / 2.0)),
            );
        } else {
            words.push(word(run, span(run).0 * step, span(run).1 * step));
        }
    }
    words
}

struct Marked {
    character: char,
    step: f64,
    kind: Kind,
}

fn mark(steps: &[(char, usize)]) -> Vec<Marked> {
    let mut marked: Vec<Marked> = Vec::new();
    for (index, &(character, step)) in steps.iter().enumerate() {
        let follows_letter = marked.last().is_some_and(|last| last.kind == Kind::Letter);
        let precedes_digit = steps.get(index + 1).is_some_and(|(next, _)| next.is_ascii_digit());
        let kind = match character {
            '\u{4e00}'..='\u{9fff}' => Kind::Ideograph,
            '-' if follows_letter => Kind::Letter,
            '.' if follows_letter && precedes_digit => Kind::Letter,
            _ if character.is_alphanumeric() => Kind::Letter,
            _ => Kind::Symbol,
        };
        marked.push(Marked { character, step: step as f64, kind });
    }
    marked
}
