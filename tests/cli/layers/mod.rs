//! `--setup`, its layers, and the scratches that only they needed.

pub mod exactness;
pub mod lasting;
pub mod registry;
pub mod reuse;
pub mod root;
pub mod store;

use crate::harness::{Shell, Stderr};

/// Runs a script that has the functions of `fixtures/layers.sh`, a store of its own, and an empty `s`.
#[track_caller]
pub fn passes(sh: &Shell, script: &str) -> Stderr {
    sh.passes(&format!(". $FIXTURES/layers.sh; mkdir -p s; {script}"))
}

/// The same for an ordinary user, with the fixtures copied to where that user can read them.
#[track_caller]
pub fn passes_unprivileged(sh: &Shell, script: &str) -> Stderr {
    sh.passes(&format!(
        "chmod +t . ..; cp -r $FIXTURES ../fixtures; cat >../script <<'END_OF_SCRIPT'
        . $FIXTURES/helpers.sh; mkdir own; cd own; . $FIXTURES/layers.sh; mkdir s\n{script}\nEND_OF_SCRIPT
        FIXTURES=$PWD/../fixtures ordinary bash -euo pipefail ../script"
    ))
}
