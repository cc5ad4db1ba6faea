//! Aligned columns of text that may come from anybody.

use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use super::output::visible;

const GAP: usize = 3;

/// Remembers its widths, so that the rows of a watch line up with those before them.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    pub fn render<Row>(&mut self, rows: impl IntoIterator<Item = Row>) -> String
    where
        Row: IntoIterator<Item: AsRef<str>>,
    {
        let shown = |row: Row| row.into_iter().map(|cell| visible(cell.as_ref())).collect();
        let rows: Vec<Vec<String>> = rows.into_iter().map(shown).collect();
        for row in &rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        let mut text = String::new();
        for row in &rows {
            for (width, cell) in self.widths.iter().zip(row) {
                text.push_str(cell);
                text.extend(repeat_n(' ', width - cell.width() + GAP));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_on_the_screen() {
        let mut table = Table::default();
        assert_eq!(table.render([["你好", "1"], ["a\tb", "2"]]), "你好   1\na\\tb   2\n");
        assert_eq!(table.render([["x", "3"]]), "x      3\n");
    }
}
