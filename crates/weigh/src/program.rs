//! A program as it was started, and how much of its command line is safe to record.
//!
//! Arguments hold tokens and passwords in more forms than any filter knows. So by default a report
//! has only what cannot be one: the name of a file that was run, and words from a fixed list.

use std::path::PathBuf;

use unladen_host::program::{base_name, script_position};

use crate::shell;

/// The only arguments that are recorded by default.
const SUBCOMMANDS: [&str; 48] = [
    "add",
    "all",
    "apply",
    "bench",
    "build",
    "build-dep",
    "builddep",
    "check",
    "checkout",
    "ci",
    "clean",
    "clippy",
    "clone",
    "commit",
    "compile",
    "compose",
    "configure",
    "create",
    "deploy",
    "dist",
    "dist-upgrade",
    "doc",
    "download",
    "env",
    "exec",
    "fetch",
    "generate",
    "get",
    "init",
    "install",
    "lint",
    "mod",
    "package",
    "pip",
    "publish",
    "pull",
    "push",
    "reinstall",
    "remove",
    "run",
    "start",
    "stop",
    "submodule",
    "sync",
    "test",
    "update",
    "upgrade",
    "verify",
];

/// Stands for the words that are left out, and stops a shell that is given the line as it is.
const ARGUMENTS: &str = r#""${ARGUMENTS?}""#;

/// Names that programs give themselves, and that advice depends on.
const KNOWN_TITLES: [&str; 3] = ["npm", "pnpm", "yarn"];

const LONGEST_NAME: usize = 255;
const LONGEST_LINE: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    /// Its file's name, or its script's.
    pub name: String,
    /// What it was executed as, with no link followed. Empty if that is not known.
    pub path: Vec<u8>,
    /// Empty if it ended before they could be read.
    pub words: Vec<Vec<u8>>,
    /// Which of the words is the script that it interprets.
    pub script: Option<usize>,
    /// The command line goes on after `words`.
    pub is_cut_short: bool,
    /// The working directory that it started in.
    pub directory: Option<PathBuf>,
    /// Its root directory, if that is not ours.
    pub chroot: Option<PathBuf>,
}

impl Program {
    /// `task_name` is the kernel's name for the process: at most 15 bytes of its file's.
    ///
    /// `is_file` tells a script from the other things that an interpreter is given, such as code.
    pub fn new(
        task_name: &[u8],
        path: Vec<u8>,
        mut words: Vec<Vec<u8>>,
        is_file: impl Fn(&[u8]) -> bool,
    ) -> Self {
        let file = base_name(&path);
        // As npm does, a program can replace its words by a title, which holds arguments.
        let has_title = words.first().is_some_and(|first| first.contains(&b' '))
            && words[1..].iter().all(Vec::is_empty)
            && base_name(&words[0]) != file;
        if has_title {
            words = words[0].split(|&byte| byte == b' ').map(Vec::from).collect();
        }
        let borrowed: Vec<_> = words.iter().map(Vec::as_slice).collect();
        let is_named_for = |name: &[u8]| name.iter().take(15).eq(task_name);
        let is_module =
            |at: usize| words[at - 1] == b"-m" && words[1..at].iter().all(|word| word.len() <= 3);
        let is_script = |&at: &usize| {
            !has_title
                && (is_named_for(base_name(&words[at])) || is_module(at) || is_file(&words[at]))
        };
        let script = script_position(&borrowed, task_name).filter(is_script);
        let called = borrowed.first().map(|word| base_name(word)).unwrap_or_default();
        // BusyBox starts its applets as /proc/self/exe.
        let is_applet = task_name == b"exe" || path == b"/proc/self/exe";
        let name = match script {
            Some(script) => base_name(&words[script]),
            None if is_applet && !has_title && !called.is_empty() => called,
            None if is_named_for(file) => file,
            None if is_named_for(called) => called,
            None => task_name.split(|&byte| byte == b' ').next().unwrap_or_default(),
        };
        let name = shown_name(name);
        // Otherwise it was read too late, and could be anything.
        let path = if is_named_for(file) || is_applet { path } else { Vec::new() };
        Self { name, path, words, script, is_cut_short: false, directory: None, chroot: None }
    }

    /// Whether its name is one that it gave itself, which may hold anything, and that no program has.
    pub fn has_made_up_name(&self, is_file: impl Fn(&[u8]) -> bool) -> bool {
        let is_installed =
            |directory: &&str| is_file(format!("{directory}/{}", self.name).as_bytes());
        self.path.is_empty()
            && self.script.is_none()
            && !KNOWN_TITLES.contains(&&*self.name)
            && !["/usr/bin", "/usr/local/bin", "/usr/sbin", "/bin"].iter().any(is_installed)
    }

    /// Named for the file that it runs.
    pub fn renamed(self, file: &[u8]) -> Self {
        let file = file.strip_suffix(b" (deleted)").unwrap_or(file);
        Self { name: shown_name(base_name(file)), ..self }
    }

    /// One that ended before more could be read.
    pub fn named(task_name: &[u8]) -> Self {
        Self::new(task_name, Vec::new(), Vec::new(), |_| false)
    }

    /// What can be told from a command line that has not been run yet.
    pub fn of_command(words: Vec<Vec<u8>>, is_file: impl Fn(&[u8]) -> bool) -> Self {
        let path = words.first().cloned().unwrap_or_default();
        let task_name: Vec<_> = base_name(&path).iter().take(15).copied().collect();
        Self::new(&task_name, path, words, is_file)
    }

    pub fn name_at(&self, position: usize) -> String {
        shown_name(self.words.get(position).map(|word| base_name(word)).unwrap_or_default())
    }

    /// Its words after its own name, or its script's.
    pub fn arguments(&self) -> &[Vec<u8>] {
        self.words.get(self.script.unwrap_or(0) + 1..).unwrap_or_default()
    }

    pub fn has_argument(&self, wanted: &str) -> bool {
        self.arguments().iter().any(|word| word == wanted.as_bytes())
    }

    /// A shell that was given its commands in an argument, or on its input.
    pub fn is_bare_shell(&self) -> bool {
        self.script.is_none() && ["sh", "ash", "bash", "dash", "ksh", "zsh"].contains(&&*self.name)
    }

    /// Its name and subcommand, as in `apt-get install`.
    pub fn label(&self) -> String {
        let known = |word: &Vec<u8>| SUBCOMMANDS.into_iter().find(|known| known.as_bytes() == word);
        let first_operand = self.arguments().iter().find(|word| !word.starts_with(b"-"));
        match first_operand.and_then(known) {
            Some(subcommand) => format!("{} {subcommand}", self.name),
            None => self.name.clone(),
        }
    }

    /// All of its words, quoted for a shell, and cut if they are long.
    pub fn whole_line(&self) -> String {
        let words = self.words.iter().take(LONGEST_LINE);
        let mut line = shell::line(words.map(|word| &word[..word.len().min(LONGEST_LINE)]));
        if line.len() > LONGEST_LINE {
            line.truncate(line.floor_char_boundary(LONGEST_LINE));
            line.push('…');
        }
        if line.is_empty() { self.name.clone() } else { line }
    }

    /// A line for a shell with its leading words, for as long as they are safe.
    pub fn safe_line(&self) -> String {
        let is_safe = |&(position, word): &(usize, &Vec<u8>)| {
            position == 0
                || Some(position) == self.script
                || (self.script == Some(position + 1) && word == b"-m")
                || is_subcommand(word)
        };
        // A program can put a title in place of its first word.
        if self.script.is_none()
            && self.words.first().is_some_and(|word| shown_name(base_name(word)) != self.name)
        {
            return format!("{} {ARGUMENTS}", shell::quote(self.name.as_bytes()));
        }
        let safe = self.words.iter().enumerate().take_while(is_safe).count();
        let line = shell::line(&self.words[..safe]);
        if safe < self.words.len() { format!("{line} {ARGUMENTS}") } else { line }
    }
}

pub(crate) fn is_subcommand(word: &[u8]) -> bool {
    SUBCOMMANDS.iter().any(|known| known.as_bytes() == word)
}

/// A [`Program::safe_line`] as a title, which nobody will run.
pub fn as_title(line: &str) -> String {
    line.strip_suffix(ARGUMENTS).map_or_else(|| line.into(), |start| format!("{start}…"))
}

fn shown_name(name: &[u8]) -> String {
    match name {
        [] => "(unnamed)".into(),
        _ => String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Program {
        Program::of_command(line.split(' ').map(Vec::from).collect(), |word| word.ends_with(b".sh"))
    }

    #[test]
    fn a_safe_line_ends_at_the_first_word_that_could_be_a_secret() {
        for (line, safe, label) in [
            ("./job", "./job", "job"),
            ("make install", "make install", "make install"),
            ("git clone https://ci:secret@host", "git clone …", "git clone"),
            ("mysql -psecret", "mysql …", "mysql"),
            ("apt-get -y install secret", "apt-get …", "apt-get install"),
            ("python3 -m pip install secret", "python3 -m pip install …", "pip install"),
            ("sh ci.sh secret", "sh ci.sh …", "ci.sh"),
            ("sh -c secret", "sh …", "sh"),
            ("sh -ce secret", "sh …", "sh"),
            ("node --eval secret", "node …", "node"),
            ("python3 -cpass -m secret", "python3 …", "python3"),
            ("env KEY=secret make", "env …", "env"),
        ] {
            assert_eq!(as_title(&command(line).safe_line()), safe);
            assert_eq!(command(line).label(), label);
        }
    }

    #[test]
    fn no_argument_reaches_a_name_a_label_or_a_safe_line() {
        let mut random = fastrand::Rng::with_seed(1);
        let words =
            ["install", "-c", "--", "", "--key=secret", "secret", "-H secret", "-Dk=secret"];
        for _ in 0..5000 {
            let arguments = (0..random.usize(..5)).map(|_| random.choice(words).unwrap());
            let line: Vec<_> = ["tool"].into_iter().chain(arguments).collect();
            let title = line.join(" ").into_bytes();
            for program in [
                Program::of_command(line.iter().map(|&word| word.into()).collect(), |_| false),
                Program::new(
                    &title[..title.len().min(15)],
                    "/bin/node".into(),
                    vec![title.clone()],
                    |_| false,
                ),
            ] {
                let recorded = format!("{} {}", program.label(), program.safe_line());
                assert!(!recorded.contains("sec"), "{line:?} gave {recorded}");
            }
        }
    }

    #[test]
    fn a_file_keeps_its_whole_name() {
        let name = "a rather long name with spaces";
        let program =
            Program::new(&name.as_bytes()[..15], name.into(), vec![name.into()], |_| false);
        assert_eq!(program.name, name);
    }

    #[test]
    fn a_long_line_is_cut() {
        assert!(command(&"é ".repeat(5000)).whole_line().ends_with('…'));
        assert_eq!(command(&"a ".repeat(5000)).whole_line().len(), LONGEST_LINE + '…'.len_utf8());
    }
}
