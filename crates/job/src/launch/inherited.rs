//! The inherited descriptors that must stay open, in the job or on its behalf.

use std::ffi::OsString;
use std::os::fd::RawFd;

/// The most sockets that systemd stores for one service is of this order.
const MOST_LISTENERS: RawFd = 65_536;

/// Descriptors of jobservers, socket activation and `/dev/fd/N` arguments.
pub(super) fn wanted(
    command: &[OsString],
    variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<RawFd> {
    let text = |name| variable(name).unwrap_or_default().to_string_lossy().into_owned();
    let mut wanted = Vec::new();
    for flags in ["MAKEFLAGS", "MFLAGS", "GNUMAKEFLAGS", "CARGO_MAKEFLAGS"].map(text) {
        for word in flags.split_whitespace() {
            if let Some(("--jobserver-auth" | "--jobserver-fds", pair)) = word.split_once('=') {
                wanted.extend(pair.split(',').filter_map(|number| number.parse::<RawFd>().ok()));
            }
        }
    }
    let listeners = text("LISTEN_FDS").parse().unwrap_or(0);
    wanted.extend(3..3 + RawFd::clamp(listeners, 0, MOST_LISTENERS));
    for word in command.iter().map(|word| word.to_string_lossy()) {
        for after in ["/dev/fd/", "/proc/self/fd/"].iter().flat_map(|dir| word.split(dir).skip(1)) {
            let digits = after.split(|c: char| !c.is_ascii_digit()).next();
            wanted.extend(digits.and_then(|digits| digits.parse::<RawFd>().ok()));
        }
    }
    wanted
}

/// The descriptors of files on which this process holds a POSIX lock. A forked job does not
/// inherit such a lock, and closing any descriptor of the file releases it.
pub(super) fn locked_files() -> Vec<RawFd> {
    let numbers = unladen_sys::descriptors::inherited().unwrap_or_default();
    let file = |number| std::fs::read_link(format!("/proc/self/fd/{number}")).ok();
    let has_lock = |number: &&RawFd| {
        let details = std::fs::read_to_string(format!("/proc/self/fdinfo/{number}"));
        details.is_ok_and(|details| details.contains(" POSIX "))
    };
    let locked: Vec<_> = numbers.iter().filter(has_lock).map(|&number| file(number)).collect();
    numbers.into_iter().filter(|&number| locked.contains(&file(number))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &'static str, value: &'static str) -> Vec<RawFd> {
        wanted(&[], |asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn the_environment_names_descriptors() {
        assert_eq!(with("MAKEFLAGS", "k -j2 --jobserver-auth=3,4"), [3, 4]);
        assert_eq!(with("CARGO_MAKEFLAGS", "--jobserver-fds=7,9"), [7, 9]);
        assert_eq!(with("MAKEFLAGS", "--jobserver-auth=fifo:/tmp/GMfifo1"), [0; 0]);
        assert_eq!(with("LISTEN_FDS", "2"), [3, 4]);
        assert_eq!(with("LISTEN_FDS", "2147483647").len(), 65_536);
    }

    #[test]
    fn arguments_name_descriptors() {
        let command = ["diff", "/dev/fd/63", "--to=/proc/self/fd/5/x", "/dev/fd/"].map(Into::into);
        assert_eq!(wanted(&command, |_| None), [63, 5]);
    }
}
