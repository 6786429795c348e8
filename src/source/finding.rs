//! What a look at a source shows of its size and habits, for the choice of what to keep of it.

use crate::store::Level;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A Trickle, the clock or a constant, of which nothing need be kept.
    #[default]
    Free,
    /// These two can be read in place.
    Table,
    Files,
    /// It can only be read whole.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pattern {
    #[default]
    Unknown,
    Idle,
    Appended,
    Rewritten,
}

#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub kind: Kind,
    /// What it was looked at with.
    pub level: Level,
    pub pattern: Pattern,
    /// What the look took.
    pub ms: f64,
    /// The columns of its hive folders, of those that have many values.
    pub folders: Vec<String>,
    /// Whether its mirror was given up, since too much had changed.
    pub has_outrun_mirror: bool,
    /// Whether DuckDB may misread its files by their own names.
    pub is_aliased: bool,
}
