//! What a pattern may not be or hold.

pub const DEEPEST: usize = 24;
/// Python gives each byte that is not UTF-8 a surrogate, which a Rust string cannot hold. This is
/// the next character above them, and [`classes`] sees to it that no pattern tells the two apart.
pub const UNDECODABLE: char = '\u{e000}';

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// Python does not compile it either.
    #[error("it is not a valid pattern: {0}")]
    Invalid(&'static str),
    #[error("unladen does not take {0}")]
    Unsupported(&'static str),
    #[error("it is too large, or nested over {DEEPEST} deep")]
    TooLarge,
}
