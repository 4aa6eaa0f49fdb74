//! The names that a running program goes by.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const INTERPRETERS: [&str; 14] = [
    "ash",
    "bash",
    "busybox",
    "dash",
    "ksh",
    "lua",
    "node",
    "perl",
    "php",
    "platform-python",
    "python",
    "ruby",
    "sh",
    "zsh",
];

/// `executable` is the target of `/proc/PID/exe`.
pub(super) fn executable_name(executable: &Path) -> &[u8] {
    let executable = executable.as_os_str().as_bytes();
    // rpm may be upgrading itself.
    base_name(executable.strip_suffix(b" (deleted)").unwrap_or(executable))
}

/// The script's name if there is one, then the name that the program was called by.
///
/// `command_line` and `task_name` are the contents of `/proc/PID/cmdline` and `comm`.
pub(super) fn other_names<'a>(
    command_line: &'a [u8],
    task_name: &[u8],
) -> impl Iterator<Item = &'a [u8]> {
    let mut words = command_line.split(|&byte| byte == 0);
    let called = words.next().map(base_name).unwrap_or_default();
    // After a #! line the kernel names the task for the script, in at most 15 bytes.
    let task_name = task_name.strip_suffix(b"\n").unwrap_or(task_name);
    let names_task = |name: &&[u8]| name[..name.len().min(15)] == *task_name;
    let script = match words.clone().take(2).map(base_name).find(names_task) {
        Some(script) => Some(script),
        None if is_interpreter(called) => script_argument(called, words),
        None => None,
    };
    script.into_iter().chain([called])
}

fn is_interpreter(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The first word that is no option or option's value, unless the program is given inline.
fn script_argument<'a>(
    interpreter: &[u8],
    mut words: impl Iterator<Item = &'a [u8]>,
) -> Option<&'a [u8]> {
    let take_values: &[u8] = match interpreter {
        [.., b's', b'h'] => b"oO",
        [b'p', b'y', ..] => b"WX",
        _ => b"",
    };
    loop {
        match words.next()? {
            [b'-', b'-', ..] => {}
            [b'-', .., b'c'] => return None,
            [b'-', .., last] if take_values.contains(last) => drop(words.next()),
            [b'-', ..] => {}
            script => return Some(base_name(script)),
        }
    }
}

fn base_name(path: &[u8]) -> &[u8] {
    Path::new(OsStr::from_bytes(path)).file_name().unwrap_or_default().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(executable: &str, command_line: &str, task_name: &str) -> String {
        let command_line = command_line.replace(' ', "\0");
        let names = other_names(command_line.as_bytes(), task_name.as_bytes())
            .chain([executable_name(executable.as_ref())]);
        String::from_utf8(names.collect::<Vec<_>>().join(&b' ')).unwrap()
    }

    #[test]
    fn a_script_is_known_by_its_own_name() {
        let python = "/usr/bin/python3.11";
        assert_eq!(of(python, "python3 -s /bin/dnf up", "dnf\n"), "dnf python3 python3.11");
        assert_eq!(of(python, "python3 -u a/tool.py x", "python3\n"), "tool.py python3 python3.11");
        let long = of("/bin/gawk", "awk -f ./a-rather-long-name.awk", "a-rather-long-n\n");
        assert_eq!(long, "a-rather-long-name.awk awk gawk");
    }

    #[test]
    fn an_argument_is_not_a_name() {
        assert_eq!(of("/bin/dash", "sh -ec rpm", "sh\n"), "sh dash");
        assert_eq!(of("/bin/bash", "bash -euo pipefail s.sh", "bash\n"), "s.sh bash bash");
        assert_eq!(of("/bin/python", "python -W ignore -O t", "python\n"), "t python python");
        assert_eq!(of("/bin/make", "make rpm", "make\n"), "make make");
        assert_eq!(of("/bin/dash", "sh build.sh rpm", "sh\n"), "build.sh sh dash");
    }

    #[test]
    fn a_replaced_executable_keeps_its_name() {
        assert_eq!(of("/usr/bin/rpm (deleted)", "x", "x\n"), "x rpm");
    }
}
