//! Suzuki and Abe's border following, in the order of OpenCV's `findContours`.

use std::collections::VecDeque;

use super::polygon::Point;
use crate::pixels::Size;

const CLEAR: u8 = 0;
const SET: u8 = 1;
/// On a border that has been followed.
const FOLLOWED: u8 = 2;
/// The same, where that border has a clear pixel to its right.
const CLOSED: u8 = 3;

/// The eight neighbours, anticlockwise from the right.
const DIRECTIONS: [Point; 8] = [[1, 0], [1, -1], [0, -1], [-1, -1], [-1, 0], [-1, 1], [0, 1], [1, 1]];

/// A binary image, inside a frame of clear pixels.
pub(crate) struct Mask {
    cells: Vec<u8>,
    stride: usize,
}

impl Mask {
    pub fn new([width, height]: Size) -> Self {
        Self { cells: vec![CLEAR; (width + 2) * (height + 2)], stride: width + 2 }
    }

    /// Sets the pixels of row `y` whose values are above the threshold.
    pub fn set_row(&mut self, y: usize, values: &[f32], threshold: f32) {
        let cells = &mut self.cells[(y + 1) * self.stride + 1..][..self.stride - 2];
        cells.iter_mut().zip(values).for_each(|(cell, &value)| *cell = u8::from(value > threshold));
    }

    /// Spreads each set pixel one to the right and one down.
    pub fn dilate(&mut self) {
        let stride = self.stride;
        for y in (1..self.cells.len() / stride - 1).rev() {
            for at in (y * stride + 1..(y + 1) * stride - 1).rev() {
                self.cells[at] |= self.cells[at - 1] | self.cells[at - stride] | self.cells[at - stride - 1];
            }
        }
    }

    /// The corners of up to `limit` borders, outer ones and those of holes, from the bottom of the image up.
    pub fn borders(mut self, limit: usize) -> Vec<Vec<Point>> {
        let mut found = VecDeque::new();
        let mut at = 0;
        while let Some(next) = self.next_change(at) {
            at = next;
            match (self.cells[at - 1], self.cells[at]) {
                (CLEAR, SET) => found.push_front(self.follow(at, 4)),
                (SET | FOLLOWED, CLEAR) => found.push_front(self.follow(at - 1, 0)),
                _ => {}
            }
            found.truncate(limit);
        }
        found.into()
    }

    /// The first later cell that differs from the one at `start`.
    fn next_change(&self, start: usize) -> Option<usize> {
        let (value, rest) = (self.cells[start], &self.cells[start..]);
        let equal = 16 * rest.as_chunks::<16>().0.iter().take_while(|&&run| run == [value; 16]).count();
        Some(start + equal + rest[equal..].iter().position(|&cell| cell != value)?)
    }

    /// Follows and marks the border through `start`, which has a clear neighbour in the direction `outside`.
    fn follow(&mut self, start: usize, outside: usize) -> Vec<Point> {
        let stride = self.stride;
        let offsets = DIRECTIONS.map(|[x, y]| y as isize * stride as isize + x as isize);
        let neighbour = |at: usize, direction: usize| at.wrapping_add_signed(offsets[direction % 8]);
        let point = |at: usize| [(at % stride) as i32 - 1, (at / stride) as i32 - 1];
        let mut clockwise = (1..8).map(|turn| (outside + 8 - turn) % 8);
        let Some(mut back) = clockwise.find(|&direction| self.cells[neighbour(start, direction)] != CLEAR)
        else {
            self.cells[start] = CLOSED;
            return vec![point(start)];
        };
        let (last, mut at, mut corners) = (neighbour(start, back), start, Vec::new());
        loop {
            let is_set = |&direction: &usize| self.cells[neighbour(at, direction)] != CLEAR;
            let onward = (back + 1..back + 8).find(is_set).unwrap_or(back + 8);
            if onward > 8 {
                self.cells[at] = CLOSED;
            } else if self.cells[at] == SET {
                self.cells[at] = FOLLOWED;
            }
            if onward != back + 4 {
                corners.push(point(at));
            }
            if at == last && neighbour(at, onward) == start {
                return corners;
            }
            (at, back) = (neighbour(at, onward), (onward + 4) % 8);
        }
    }
}
