//! The rules for scratch directories, and for the set-ups that run on them.

use std::os::unix::ffi::OsStrExt;

use crate::decision::host::Host;
use crate::decision::settings::Decision;
use crate::plan::{Plan, Scratch, Store};

impl Decision {
    pub(super) fn scratch(&mut self, plan: &Plan, host: &Host) {
        self.settings.scratch.clone_from(&plan.scratch);
        self.settings.keep_on_failure = plan.keep_on_failure;
        self.settings.needs_user_namespace = !plan.scratch.is_empty() && !host.is_admin;
        if let Some(root) = plan.scratch.iter().find(|scratch| scratch.is_root()) {
            self.root_scratch(root, host);
        }
        if !host.is_admin && plan.scratch.iter().any(|one| matches!(one.store, Store::Nbd(_))) {
            self.refuse(
                "a scratch on an NBD server needs root with CAP_SYS_ADMIN",
                "run unladen with sudo and --user, or use store=memory",
            );
        }
        for pair in plan.scratch.windows(2).filter(|pair| pair[0].path == pair[1].path) {
            let path = pair[0].path.display();
            self.refuse(format_args!("--scratch {path} is given twice"), "remove one");
        }
        if plan.keep_on_failure && plan.scratch.is_empty() {
            self.refuse("--keep-on-failure has no scratch to hold", "add --scratch DIR");
        } else if plan.keep_on_failure && host.is_init {
            self.refuse(
                "--keep-on-failure cannot hold a scratch as PID 1, whose exit ends the container",
                "name what you need with --keep, which saves a failed job's version too",
            );
        }
    }

    fn root_scratch(&mut self, root: &Scratch, host: &Host) {
        self.settings.real.clone_from(&host.real_places);
        if !host.is_admin {
            self.refuse(
                "--scratch / needs root with CAP_SYS_ADMIN",
                "run unladen with sudo and --user, or name the directories that the job writes to",
            );
        } else if root.copy {
            self.refuse("--scratch / cannot copy the whole machine", "leave out copy=true");
        } else if host.is_in_root_directory {
            let notice =
                "the working directory is / itself, so what the job writes there is thrown away";
            self.notices.push(notice.into());
        }
    }

    pub(super) fn setups(&mut self, plan: &Plan, host: &Host) {
        let layering = &plan.layering;
        self.settings.setups.clone_from(&plan.setup);
        self.settings.layering.clone_from(layering);
        for (number, setup) in (1..).zip(&plan.setup) {
            if setup.command.as_bytes().trim_ascii().is_empty() {
                self.refuse(
                    format_args!("set-up {number} has no command"),
                    "give it one with --setup before its key options, or with run in a plan file",
                );
            } else if setup.key_options().is_empty() {
                self.refuse(
                    format_args!("set-up {number} has no key, so nothing would say when its layer is out of date"),
                    "follow its --setup with --key-file PATH, --key-from SHELL or --key TEXT",
                );
            }
        }
        if !plan.setup.is_empty() && plan.scratch.is_empty() {
            self.refuse(
                "--setup runs on a scratch, and there is none",
                "add --scratch DIR for where it installs",
            );
        }
        if layering.push && layering.registry.is_none() {
            self.refuse("--push has nowhere to send layers", "add --registry");
        }
        if layering.setup_as_root && !host.can_change_user {
            self.refuse("--setup-as-root needs root", "run unladen with sudo and --user");
        }
        for cache in layering
            .setup_cache
            .iter()
            .filter(|cache| plan.scratch.iter().any(|it| it.path == **cache))
        {
            self.refuse(
                format_args!("--setup-cache {} is a whole scratch directory", cache.display()),
                "name the directory that downloads go to",
            );
        }
    }
}
