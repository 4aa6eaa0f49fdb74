//! The options that make up a plan.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use unladen_job::{Flush, Nofile, OwnerUids, Plan, Scratch};

use crate::output::refuse_clashes;
use crate::setup_options::SetupOptions;

pub const SCRATCH_FORM: &str = "DIR[,store=memory|disk|URI][,size=SIZE][,...]";

pub fn scratch_parser() -> impl TypedValueParser<Value = Scratch> {
    OsStringValueParser::new().try_map(|word| Scratch::parse(&word))
}

#[derive(Args)]
#[command(next_help_heading = "Plan options")]
pub struct PlanOptions {
    /// The usual remedies: --short-sweeps --flush defer, and open-files limits of at most 1048576
    #[arg(long)]
    fast: bool,

    /// Open-files limits; auto lowers them to 8192:524288 [env: UNLADEN_NOFILE, BB_LIMIT_NOFILE]
    #[arg(long, value_name = "SOFT[:HARD]|auto|keep")]
    nofile: Option<Nofile>,

    /// Tell known sweepers, and those named, a small open-files limit; the real one stays
    #[arg(long, value_name = "PROGRAM,...", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    short_sweeps: Option<Vec<String>>,

    /// Close leaked descriptors, sparing jobservers, LISTEN_FDS and /dev/fd/N arguments
    #[arg(long)]
    close_fds: bool,

    /// Spare this descriptor from --close-fds
    #[arg(long, value_name = "N", value_delimiter = ',')]
    keep_fd: Vec<u32>,

    /// Skip flushes with exact errors (defer) or in the kernel (drop), and make them by the end
    #[arg(long, value_name = "keep|defer|drop")]
    flush: Option<Flush>,

    /// With --flush defer, flushes under PATH stay real
    #[arg(long, value_name = "PATH")]
    keep_flush: Vec<PathBuf>,

    /// Show the job DIR's contents, and throw away what it writes there; the store is on disk
    /// by default, dir=PATH places it, copy=true copies DIR into the store in place of an overlay, store=URI may be repeated,
    /// and trust=true has --keep copy set-id bits, capabilities and devices from such a store
    #[arg(long, value_name = SCRATCH_FORM, value_parser = scratch_parser())]
    scratch: Vec<Scratch>,

    /// Copy PATH out of its scratch directory, atomically and durably; a failed job's goes beside an old one
    #[arg(long, value_name = "PATH")]
    keep: Vec<PathBuf>,

    /// If the job fails, hold the scratch at a printed path until you release it
    #[arg(long)]
    keep_on_failure: bool,

    /// Count the job's signals and processes apart from other jobs'; root in the job loses its host-wide powers
    #[arg(long)]
    own_accounting: bool,

    /// Spare user ids for --own-accounting [default: 2100000000-2100065535]
    #[arg(long, value_name = "FIRST-LAST")]
    owner_uids: Option<OwnerUids>,

    /// Set up as root, then run the job as this user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// Read these options from a TOML file; flags win
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,

    #[command(flatten)]
    setups: SetupOptions,
}

impl PlanOptions {
    /// `output` is the command's option that writes a file, which must not be the plan's.
    pub fn into_plan(self, output: (&str, Option<&Path>)) -> anyhow::Result<Plan> {
        let stored = self.plan.as_deref().filter(|file| file.is_file());
        refuse_clashes([("--plan", stored), output])?;
        let (setup, layering) = self.setups.into_parts()?;
        let plan = Plan {
            fast: self.fast,
            nofile: self.nofile,
            short_sweeps: self.short_sweeps,
            close_fds: self.close_fds,
            keep_fd: self.keep_fd,
            flush: self.flush,
            keep_flush: self.keep_flush,
            scratch: self.scratch,
            setup,
            layering,
            keep: self.keep,
            keep_on_failure: self.keep_on_failure,
            own_accounting: self.own_accounting,
            owner_uids: self.owner_uids,
            user: self.user,
            keeps_environment: false,
        };
        Ok(plan.complete(self.plan.as_deref())?)
    }
}
