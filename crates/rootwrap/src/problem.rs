//! Something to say about a place in a file.

use std::fmt;
use std::path::{Path, PathBuf};

/// What is wrong with a configuration or filter file, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    file: PathBuf,
    line: Option<usize>,
    text: String,
}

impl Problem {
    pub(crate) fn new(file: &Path, line: impl Into<Option<usize>>, text: impl ToString) -> Self {
        Self { file: file.into(), line: line.into(), text: text.to_string() }
    }

    /// The file or directory.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Counted from 1. `None` if the whole file is meant.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The cause, without the place.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}: {}", self.file.display(), self.text),
            None => write!(out, "{}: {}", self.file.display(), self.text),
        }
    }
}

impl std::error::Error for Problem {}
