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
pub fn executable_name(executable: &Path) -> &[u8] {
    let executable = executable.as_os_str().as_bytes();
    // rpm may be upgrading itself.
    base_name(executable.strip_suffix(b" (deleted)").unwrap_or(executable))
}

/// The script's name if there is one, then the name that the program was called by.
///
/// `command_line` and `task_name` are the contents of `/proc/PID/cmdline` and `comm`.
pub fn other_names<'a>(command_line: &'a [u8], task_name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let words: Vec<_> = command_line.split(|&byte| byte == 0).collect();
    let script = script_position(&words, task_name).map(|at| words[at]);
    script.into_iter().chain(words.first().copied()).map(base_name)
}

/// Which of a process's `words` is the script that it interprets, if any is.
pub fn script_position(words: &[&[u8]], task_name: &[u8]) -> Option<usize> {
    // After a #! line the kernel names the task for the script, in at most 15 bytes.
    let task_name = task_name.strip_suffix(b"\n").unwrap_or(task_name);
    let names_task = |word: &&[u8]| base_name(word).iter().take(15).eq(task_name);
    let called = base_name(words.first()?);
    match words.iter().take(3).position(names_task) {
        Some(script @ 1..) => Some(script),
        _ if is_interpreter(called) => script_argument(called, words),
        _ => None,
    }
}

fn is_interpreter(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The first word that is no option or option's value, unless the program is given inline.
fn script_argument(interpreter: &[u8], words: &[&[u8]]) -> Option<usize> {
    let (take_values, inline): (&[u8], &[u8]) = match interpreter {
        [.., b's', b'h'] => (b"oO", b"cs"),
        [b'p', b'y', ..] => (b"WX", b"c"),
        [b'p', b'h', b'p', ..] => (b"d", b"r"),
        _ => (b"I", b"eE"),
    };
    let mut words = words.iter().enumerate().skip(1);
    loop {
        match words.next()? {
            (_, [b'-']) => return None,
            (_, [b'-', b'-', ..]) => {}
            (_, [b'-', .., last]) if inline.contains(last) => return None,
            (_, [b'-', .., last]) if take_values.contains(last) => drop(words.next()),
            (_, [b'-', ..]) => {}
            (script, _) => return Some(script),
        }
    }
}

/// The last part of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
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
        assert_eq!(of("/bin/perl", "perl -we rpm", "perl\n"), "perl perl");
        assert_eq!(of("/bin/python", "python - rpm", "python\n"), "python python");
        assert_eq!(of("/bin/make", "make make", "make\n"), "make make");
        assert_eq!(of("/bin/make", "make rpm", "make\n"), "make make");
        assert_eq!(of("/bin/dash", "sh build.sh rpm", "sh\n"), "build.sh sh dash");
    }

    #[test]
    fn a_replaced_executable_keeps_its_name() {
        assert_eq!(of("/usr/bin/rpm (deleted)", "x", "x\n"), "x rpm");
    }
}
