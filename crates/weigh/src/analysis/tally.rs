//! The running totals of a job.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Bound, Directories, Style};
use crate::event::SweepCall;
use crate::finding::Kind;
use crate::timeline::Timeline;

/// Beyond this many programs of any one table, the rest are counted together.
const MOST_PROGRAMS: usize = 2000;
const OTHERS: &str = "(others)";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub seconds: f64,
    pub processes: u64,
    pub signals: BTreeMap<i32, u64>,
    pub signalled: BTreeMap<String, u64>,
    pub causes: Vec<Cause>,
    pub missed_privilege: BTreeSet<String>,
    pub failed_to_trace: BTreeSet<String>,
    pub timeline: Timeline,
    #[serde(skip)]
    positions: HashMap<(String, Variety), usize>,
}

/// One program's costs of one variety.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub program: String,
    pub count: u64,
    /// Summed over processes, without the cost of tracing.
    pub seconds: f64,
    /// What a remedy can remove of that, as wall-clock time.
    pub saving: f64,
    pub nature: Nature,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Nature {
    Sweep {
        bound: Bound,
        call: SweepCall,
        is_downward: bool,
        descriptors: u64,
    },
    Flush {
        directories: Directories,
        undeferrable: u64,
        writing_seconds: f64,
    },
    /// `prefix` and `target` are those of the first call: the words before the wrapped command, or
    /// those that a launcher puts before its arguments, and the command's path.
    Wrapper {
        style: Style,
        prefix: String,
        target: String,
    },
    InterfaceDump,
}

/// What keeps two causes in one program apart, since they need different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Variety {
    Sweep(Bound),
    Wrapper(Style),
    Other(Kind),
}

impl Nature {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Sweep { .. } => Kind::Sweep,
            Self::Flush { .. } => Kind::Flush,
            Self::Wrapper { .. } => Kind::Wrapper,
            Self::InterfaceDump => Kind::InterfaceDump,
        }
    }
}

impl Tally {
    /// Finds a cause in `causes`, or adds it with `nature`.
    pub(super) fn position(&mut self, program: &str, nature: Nature) -> usize {
        let variety = match nature {
            Nature::Sweep { bound, .. } => Variety::Sweep(bound),
            Nature::Wrapper { style, .. } => Variety::Wrapper(style),
            _ => Variety::Other(nature.kind()),
        };
        let mut key = (program.to_owned(), variety);
        if self.causes.len() >= MOST_PROGRAMS && !self.positions.contains_key(&key) {
            key.0 = OTHERS.into();
        }
        *self.positions.entry(key).or_insert_with_key(|(program, _)| {
            let program = program.clone();
            self.causes.push(Cause { program, count: 0, seconds: 0.0, saving: 0.0, nature });
            self.causes.len() - 1
        })
    }

    pub(super) fn count_signal(&mut self, program: &str, signal: i32) {
        *self.signals.entry(signal).or_default() += 1;
        let has_room = self.signalled.len() < MOST_PROGRAMS || self.signalled.contains_key(program);
        *self.signalled.entry(if has_room { program } else { OTHERS }.into()).or_default() += 1;
    }
}

/// Adds a name to a list for a notice.
pub(super) fn mention(names: &mut BTreeSet<String>, name: &str) {
    names.insert(if names.len() < 10 || names.contains(name) { name } else { OTHERS }.into());
}
