//! The rules that say what a plan comes to on a host. No I/O happens here.

mod scratch;

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use unladen_host::Error;
use unladen_host::user::User;

use super::host::{Host, ListenerObstacle};
use super::settings::Decision;
use crate::limits::{KNOWN_SWEEPERS, Limits};
use crate::plan::{Flush, Nofile, Plan, Scratch};

/// No less than an ordinary systemd host gives.
pub const AUTO: Limits = Limits { soft: 8192, hard: 524_288 };

/// `--fast` lowers no limit to less than this: the kernel's default `fs.nr_open`, which is enough
/// for any job that passes on an ordinary host.
const FAST_CEILING: u64 = 1 << 20;

pub(super) fn oversized(plan: &Plan) -> Vec<Error> {
    let lists = [
        ("--scratch", plan.scratch.len(), 64),
        ("--setup", plan.setup.len(), 16),
        ("--setup-cache", plan.layering.setup_cache.len(), 64),
        (
            "one --setup's key",
            plan.setup.iter().map(|it| it.key_options().len()).fold(0, usize::max),
            256,
        ),
        ("--keep", plan.keep.len(), 256),
        ("--keep-flush", plan.keep_flush.len(), 256),
        ("--keep-fd", plan.keep_fd.len(), 1024),
        ("--short-sweeps", plan.short_sweeps.as_ref().map_or(0, Vec::len), 256),
    ];
    let over = lists.into_iter().filter(|(_, count, most)| count > most);
    over.map(|(option, count, most)| {
        Error::new(format_args!("{option} has {count} values; give at most {most}"))
    })
    .collect()
}

/// `plan` must have its paths resolved.
pub(super) fn decide(plan: &Plan, user: Option<User>, host: &Host) -> Decision {
    let mut decision = Decision::default();
    decision.settings.is_init = host.is_init;
    decision.settings.keeps_environment = plan.keeps_environment;
    if let Some(release) = &host.old_kernel {
        decision.refuse(
            format_args!("this kernel is Linux {release}, and the plan needs 5.10 or later"),
            "upgrade it, or use only --nofile, --close-fds and --user",
        );
    }
    decision.descriptors(plan, host);
    decision.sweeps(plan, host);
    decision.flushes(plan, host);
    decision.scratch(plan, host);
    decision.durable_paths(plan, host);
    decision.setups(plan, host);
    decision.accounting(plan, host);
    decision.privileges(user, host);
    decision
}

impl Decision {
    fn refuse(&mut self, what: impl Display, way_out: impl Display) {
        self.obstacles.push(Error::new(what).way_out(way_out));
    }

    fn descriptors(&mut self, plan: &Plan, host: &Host) {
        let now = host.limits;
        let nofile = plan.nofile.unwrap_or(Nofile::Keep);
        let wanted = match nofile {
            _ if plan.fast && plan.nofile.is_none() => {
                Limits { soft: now.soft.min(FAST_CEILING), hard: now.hard.min(FAST_CEILING) }
            }
            Nofile::Keep => now,
            Nofile::Auto => Limits { soft: now.soft.min(AUTO.soft), hard: now.hard.min(AUTO.hard) },
            Nofile::Exactly { soft, hard } => Limits { soft, hard: hard.unwrap_or(now.hard) },
        };
        let asked = format_args!("--nofile {nofile}");
        if wanted.soft.max(wanted.hard) > now.hard && !host.can_raise_limits {
            self.refuse(
                format_args!("{asked} is above the hard limit of {}", now.hard),
                "raising that takes CAP_SYS_RESOURCE, so ask for less or raise it outside",
            );
        } else if wanted.soft > wanted.hard {
            self.refuse(
                format_args!("{asked} is above the hard limit of {}", wanted.hard),
                "raise both, as SOFT:HARD",
            );
        } else if let Some(most) = host.highest_limit.filter(|&most| wanted.hard > most) {
            self.refuse(
                format_args!("{asked} is above this kernel's fs.nr_open of {most}"),
                "ask for less or raise that",
            );
        }
        self.settings.limits = (wanted != now).then_some(wanted);

        self.settings.close_fds_except = plan.close_fds.then(|| plan.keep_fd.clone());
        if !plan.close_fds && !plan.keep_fd.is_empty() {
            self.refuse("--keep-fd spares a descriptor from --close-fds", "add --close-fds");
        }
    }

    fn sweeps(&mut self, plan: &Plan, host: &Host) {
        if !plan.shortens_sweeps() {
            return;
        }
        let mut names: Vec<String> = KNOWN_SWEEPERS.map(String::from).into();
        for name in plan.short_sweeps.iter().flatten().map(|name| name.trim()) {
            match name.rsplit('/').next().filter(|name| (1..=255).contains(&name.len())) {
                Some(name) => names.push(name.to_owned()),
                None => self.refuse(
                    format_args!("--short-sweeps: {name:?} is not a program's name"),
                    "list names like --short-sweeps=rpm,lsof",
                ),
            }
        }
        if let Some(obstacle) = host.listener_obstacle {
            return self.without_listener(obstacle, plan.short_sweeps.is_some(), "--short-sweeps");
        }
        let Some(outer) = &host.outer.supervisor else {
            self.settings.sweepers = names;
            return;
        };
        names.retain(|name| !outer.sweepers.contains(name));
        if !names.is_empty() {
            let missing = format!("shorten the sweeps of {}", names.join(", "));
            self.beyond_outer_supervisor(plan.short_sweeps.is_some(), &missing, "--short-sweeps");
        }
    }

    /// A part that was `named` is refused. One that `--fast` implies is left out, so that the same
    /// command line works on every host.
    fn go_without(&mut self, named: bool, what: impl Display, way_out: impl Display) {
        if named {
            self.refuse(what, way_out);
        } else {
            self.notices.push(format!("{what}, so --fast goes without that; {way_out}"));
        }
    }

    fn without_listener(&mut self, obstacle: ListenerObstacle, named: bool, option: &str) {
        let cause = match obstacle {
            ListenerObstacle::Taken => "another program's seccomp supervisor watches this process",
            ListenerObstacle::Forbidden => "a seccomp filter forbids this process another",
        };
        let what = format_args!("{cause}, which rules out {option}");
        self.go_without(named, what, "--nofile and --scratch need no filter");
    }

    /// The kernel allows one supervisor in a process tree, so the outer one's plan stands.
    fn beyond_outer_supervisor(&mut self, named: bool, missing: &str, option: &str) {
        let what = format!("an outer unladen supervises this job, and it does not {missing}");
        self.go_without(named, what, format_args!("give {option} to the outer run"));
    }

    fn flushes(&mut self, plan: &Plan, host: &Host) {
        let outer = &host.outer;
        match plan.effective_flush() {
            Flush::Keep => {
                if plan.flush.is_some() && (outer.drops_flushes || outer.defers_flushes()) {
                    self.refuse(
                        "--flush keep asks for real flushes, but an outer run skips them",
                        "start this job outside it, or give the outer run --keep-flush",
                    );
                }
            }
            _ if outer.drops_every_flush && plan.flush.is_none() && plan.keep_flush.is_empty() => {
                let notice = "another program's filter drops every flush here, so --fast has none \
                              to defer, and cannot make a final one";
                self.notices.push(notice.into());
            }
            _ if outer.drops_every_flush => self.refuse(
                "another program's filter drops every flush here, the final one too",
                "leave out --flush and --keep-flush, or turn off the likes of nspawn's --suppress-sync",
            ),
            Flush::Drop if outer.supervisor.as_ref().is_some_and(|o| o.defers && !o.keep_flush.is_empty()) => self.refuse(
                "--flush drop would also drop the flushes that an outer run's --keep-flush keeps",
                "use --flush defer",
            ),
            Flush::Drop => self.settings.flush = Flush::Drop,
            Flush::Defer if outer.drops_flushes => {
                self.settings.outer_flush = Some(Flush::Drop);
                let notice = "an outer run drops flushes, so they are dropped here, not deferred";
                self.notices.push(notice.into());
            }
            Flush::Defer if outer.defers_flushes() => {
                self.settings.outer_flush = Some(Flush::Defer);
                self.settings.outer_failed_flushes = outer.supervisor.as_ref().and_then(|o| o.failed_flushes);
            }
            Flush::Defer if outer.supervisor.is_some() => {
                self.beyond_outer_supervisor(
                    plan.flush.is_some(),
                    "defer flushes",
                    "--flush defer",
                );
            }
            Flush::Defer => match host.listener_obstacle {
                Some(obstacle) => self.without_listener(obstacle, plan.flush.is_some(), "--flush defer"),
                None => self.settings.flush = Flush::Defer,
            },
        }
        let honours_paths =
            plan.effective_flush() == Flush::Defer || plan.flush == Some(Flush::Keep);
        if !plan.keep_flush.is_empty() && !honours_paths {
            self.refuse("--keep-flush works only where flushes are deferred", "use --flush defer");
        }
        if host.lacks_procfs && (self.settings.listens() || !plan.scratch.is_empty()) {
            self.refuse(
                "--flush defer, --short-sweeps, --fast and --scratch need this PID namespace's /proc",
                "mount it, or use --flush drop and --nofile",
            );
        }
    }

    fn durable_paths(&mut self, plan: &Plan, host: &Host) {
        for (option, paths) in [("--keep", &plan.keep), ("--keep-flush", &plan.keep_flush)] {
            for path in paths {
                let asked = format_args!("{option} {} cannot be durable", path.display());
                if host.outer.disposable.contains(path) {
                    self.refuse(
                        format_args!("{asked}: it is in an outer run's scratch, or a lasting one"),
                        "give --keep to that run, or copy it out before unladen scratch unmount",
                    );
                } else if host.outer.skips_flushes_under(path) {
                    self.refuse(
                        format_args!("{asked}: an outer run skips flushes there"),
                        "give the outer run --flush defer with --keep-flush for this path",
                    );
                }
            }
        }
        let scratch = self.settings.for_scratch();
        for path in plan
            .keep
            .iter()
            .filter(|path| !host.real_places.is_empty() && scratch.scratch_of(path).is_none())
        {
            self.refuse(
                format_args!("--keep {} stays real under --scratch /", path.display()),
                "leave it out: it stays anyway",
            );
        }
        for path in &plan.keep_flush {
            if scratch.scratch_of(path).is_some() {
                self.refuse(
                    format_args!("--keep-flush {} is in a scratch directory", path.display()),
                    "nothing there lasts unless --keep names it",
                );
            }
        }
        // Not an obstacle, since it can be mended while the job runs and the scratch is held.
        for path in &host.unwritable {
            self.notices.push(format!(
                "--keep {} will fail unless its real directory is made writable for the job's user",
                path.display()
            ));
        }
        let is_plural = |name: &OsStr| name.as_bytes().iter().any(|byte| b"*?,".contains(byte));
        for path in &plan.keep {
            let within = |scratch: &Scratch| path.strip_prefix(&scratch.path).ok();
            if plan.scratch.iter().filter_map(within).any(|rest| is_plural(rest.as_os_str())) {
                self.notices.push(format!(
                    "--keep {} is one name, not a pattern or a list; keep the directory, or repeat \
                     the option",
                    path.display()
                ));
            }
        }
        self.settings.keep.clone_from(&plan.keep);
        self.settings.keep_flush.clone_from(&plan.keep_flush);
    }

    fn accounting(&mut self, plan: &Plan, host: &Host) {
        if !plan.own_accounting {
            if plan.owner_uids.is_some() {
                self.refuse("--owner-uids is for --own-accounting", "add that");
            }
            return;
        }
        self.settings.owners = Some(plan.owner_uids.unwrap_or_default());
        if host.lacks_namespace_counters {
            self.refuse(
                "--own-accounting needs Linux 5.14 or later",
                "give each job its own --user",
            );
        } else if !(host.is_root && host.is_admin && host.can_change_user) {
            self.refuse(
                "--own-accounting needs root with CAP_SYS_ADMIN",
                "run unladen with sudo and --user (in Docker, with --cap-add SYS_ADMIN)",
            );
        } else if self.settings.listens() && !host.can_inspect_others {
            self.refuse(
                "with --own-accounting, deferring flushes and shortening sweeps need CAP_SYS_PTRACE",
                "grant it (docker run --cap-add SYS_PTRACE), or use --flush drop and --nofile",
            );
        } else if host.is_in_user_namespace {
            let notice = "unladen is in a user namespace, whose counters the job still shares";
            self.notices.push(notice.into());
        }
    }

    fn privileges(&mut self, user: Option<User>, host: &Host) {
        if user.is_some() && !host.can_change_user {
            self.refuse("--user needs root", "run unladen with sudo, or leave the option out");
        } else if user.is_some() && self.settings.needs_user_namespace {
            self.refuse(
                "--user with --scratch needs CAP_SYS_ADMIN",
                "grant it (docker run --cap-add SYS_ADMIN), or start unladen as that user",
            );
        }
        self.settings.user = user;

        if self.settings.needs_user_namespace {
            self.notices.push(
                "without CAP_SYS_ADMIN, --scratch runs the job in a user namespace, where sudo, \
                 setuid programs and chown to other users fail, and renaming or linking what is \
                 already there can fail without copy=true; running unladen as root with --user \
                 avoids both"
                    .into(),
            );
        } else if self.settings.has_filter() && !host.is_admin {
            self.settings.no_new_privs = true;
            if !host.has_no_new_privs {
                self.notices.push(
                    "without CAP_SYS_ADMIN the filter needs no_new_privs, so sudo and setuid \
                     programs cannot gain privilege in the job; if they must, run unladen as root \
                     with --user (in Docker, with --cap-add SYS_ADMIN), or use --nofile alone"
                        .into(),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests;
