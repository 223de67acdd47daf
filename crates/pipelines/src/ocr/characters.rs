//! From the recogniser's best class at each step to text: greedy CTC decoding.

use umiak_ir::{Result, ensure};
use unicode_bidi::ParagraphBidiInfo;

/// What each class stands for. Class 0 is the blank.
pub(super) struct Characters {
    classes: Vec<String>,
    /// Whether the model gives characters from left to right, although they are read the other way.
    is_right_to_left: bool,
}

/// One line as it was recognised.
#[derive(Default)]
pub(crate) struct Reading {
    pub text: String,
    pub score: f32,
    /// The characters from left to right, each with its step.
    pub(super) steps: Vec<(char, usize)>,
    /// How many of the steps lie on the line, and not on its padding.
    pub(super) length: f64,
}

impl Characters {
    /// `count` is the number of classes that the model gives, which says whether it also knows the space.
    pub fn new(listed: Vec<String>, count: Option<usize>) -> Result<Self> {
        let count = count.unwrap_or(listed.len() + 2);
        ensure!(
            (listed.len() + 1..=listed.len() + 2).contains(&count),
            Input,
            "it knows {} characters, but the list has {}; use the list that it was trained with",
            count.saturating_sub(2),
            listed.len()
        );
        let is_arabic = |text: &&String| text.starts_with(|c| ('\u{600}'..='\u{6ff}').contains(&c));
        let is_right_to_left = listed.iter().filter(is_arabic).count() * 10 > listed.len();
        Ok(Self {
            classes: [String::new()].into_iter().chain(listed).chain([" ".into()]).collect(),
            is_right_to_left,
        })
    }

    pub fn decode(&self, classes: &[i64], probabilities: &[f32]) -> Reading {
        let (mut reading, mut total, mut count) = (Reading::default(), 0.0, 0);
        for (step, (&class, probability)) in classes.iter().zip(probabilities).enumerate() {
            if class != 0 && (step == 0 || classes[step - 1] != class) {
                let text = self.classes.get(class as usize).map_or("", String::as_str);
                reading.text += text;
                reading.steps.extend(text.chars().map(|character| (character, step)));
                (total, count) = (total + probability, count + 1);
            }
        }
        reading.score = total / count.max(1) as f32;
        reading.text = self.in_reading_order(reading.text);
        reading
    }

    pub fn in_reading_order(&self, text: String) -> String {
        if !self.is_right_to_left || text.is_empty() {
            return text;
        }
        // Reordering for display is its own inverse, for the one level of nesting that a line has.
        let (levels, runs) = ParagraphBidiInfo::new(&text, None).visual_runs(0..text.len());
        let run = |run: std::ops::Range<usize>| match levels[run.start].is_rtl() {
            true => text[run].chars().rev().map(mirrored).collect(),
            false => text[run].to_owned(),
        };
        runs.into_iter().map(run).collect()
    }
}

fn mirrored(character: char) -> char {
    const PAIRS: [char; 10] = ['(', ')', '[', ']', '{', '}', '<', '>', '«', '»'];
    PAIRS.iter().position(|&known| known == character).map_or(character, |at| PAIRS[at ^ 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn characters(text: &str) -> Characters {
        Characters::new(text.chars().map(String::from).collect(), None).unwrap()
    }

    #[test]
    fn repeats_go_before_blanks_and_the_last_class_is_the_space() {
        let reading = characters("ab").decode(&[1, 1, 0, 1, 3, 2], &[0.5, 0.1, 0.1, 1.0, 0.25, 0.25]);
        assert_eq!((reading.text.as_str(), reading.score), ("aa b", 0.5));
        assert_eq!(characters("ab").decode(&[0, 0], &[0.9, 0.9]).score, 0.0);
    }

    #[test]
    fn arabic_is_reversed_and_its_numbers_are_not() {
        let reading = characters("ابت12").decode(&[4, 5, 6, 3, 2, 1], &[1.0; 6]);
        assert_eq!(reading.text, "ابت 12");
    }

    #[test]
    fn a_list_of_another_length_is_refused() {
        let refusal = Characters::new(vec!["a".into(); 95], Some(6625)).err().unwrap();
        assert!(refusal.to_string().contains("knows 6623 characters, but the list has 95"), "{refusal}");
    }
}
