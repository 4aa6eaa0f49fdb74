//! One run of an installer: where it installs, what it reads, and how to run it again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::analysis::Image;
use crate::costs::job::Job;
use crate::program::{Program, is_subcommand};

/// Arguments that are safe to record, as subcommands are.
const SAFE_WORDS: [&str; 23] = [
    "-y",
    "-q",
    "-qq",
    "-qy",
    "-yq",
    "-qqy",
    "-r",
    "-f",
    "-i",
    "-U",
    "-m",
    ".",
    "--yes",
    "--quiet",
    "--frozen",
    "--no-install-recommends",
    "debian/control",
    "environment.yml",
    "package-lock.json",
    "pyproject.toml",
    "requirements.txt",
    "requirements-dev.txt",
    "uv.lock",
];
/// The files that an installer reads without being told, by its name or its label.
const IMPLIED: [(&str, &[&str]); 2] =
    [("npm", &["package.json", "package-lock.json"]), ("uv sync", &["pyproject.toml", "uv.lock"])];
/// A word that ends so is a file, even if the job has removed it.
const FILE_ENDINGS: [&str; 8] = [".deb", ".rpm", ".whl", ".txt", ".yml", ".yaml", ".toml", ".spec"];
/// These install into the whole system, unless they are seen to write elsewhere.
const SYSTEM_INSTALLERS: [&str; 7] = ["apt", "apt-get", "dpkg", "dnf", "microdnf", "yum", "rpm"];
const NPM_OPTIONS_WITH_VALUES: [&str; 7] =
    ["--cache", "--include", "--loglevel", "--omit", "--registry", "--workspace", "-w"];
const MOST_WORDS: usize = 1000;

#[derive(Clone)]
pub(super) struct Call {
    pub program: Program,
    pub started: f64,
    pub seconds: f64,
    /// The top of what it was seen to install into, and the same for its children.
    own_root: Option<PathBuf>,
    childrens_root: Option<PathBuf>,
    /// Only its behaviour says that it is an installer.
    pub is_unknown: bool,
    pub is_under_sudo: bool,
}

/// A file that a call reads.
pub(super) struct Input {
    pub path: PathBuf,
    pub is_safe_to_record: bool,
}

impl Call {
    /// `None` if its words are not all known, or are too many to paste.
    pub fn of(
        image: &Image,
        seconds: f64,
        roots: [Option<PathBuf>; 2],
        is_unknown: bool,
    ) -> Option<Self> {
        let program = &image.program;
        let is_whole = (1..=MOST_WORDS).contains(&program.words.len()) && !program.is_cut_short;
        let [own_root, childrens_root] = roots;
        is_whole.then(|| Self {
            program: program.clone(),
            started: image.started,
            seconds,
            own_root,
            childrens_root,
            is_unknown,
            is_under_sudo: image.lineage().any(|above| above.name() == "sudo"),
        })
    }

    pub fn is_pip(&self) -> bool {
        self.program.name.starts_with("pip")
    }

    pub fn is_venv(&self) -> bool {
        self.program.name == "venv"
    }

    pub fn is_conda(&self) -> bool {
        ["conda", "mamba", "micromamba"].contains(&&*self.program.name)
    }

    pub fn is_apt(&self) -> bool {
        ["apt", "apt-get"].contains(&&*self.program.name)
    }

    pub fn directory<'a>(&'a self, job: &'a Job<'_>) -> &'a Path {
        self.program.directory.as_deref().unwrap_or(&job.directory)
    }

    /// The directory that it installs into. It is never guessed, since all that the job writes there is lost.
    pub fn root(&self, job: &Job<'_>) -> Option<PathBuf> {
        let seen = || self.own_root.clone().or(self.childrens_root.clone());
        let here = self.directory(job);
        let root = match &*self.program.name {
            _ if self.program.chroot.is_some() => self.program.chroot.clone(),
            _ if self.is_pip() && self.has_option(&["-t", "--target", "--prefix", "--root"]) => {
                None
            }
            "npm" if self.changes_its_project(job) => None,
            // Its children install into directories that are only for building.
            _ if self.is_pip() => self.own_root.clone().or_else(|| self.environment(job)),
            "venv" => seen().or_else(|| Some(self.place_of(self.only_argument()?, job))),
            "npm" => seen().or_else(|| {
                let modules = here.join("node_modules");
                job.host.has_file(&modules.join(".package-lock.json")).then_some(modules)
            }),
            _ if self.is_conda() => seen().or_else(|| {
                let is_option = |word: &&Vec<u8>| *word == b"-p" || *word == b"--prefix";
                let mut from_option =
                    self.program.arguments().iter().skip_while(|word| !is_option(word));
                Some(self.place_of(from_option.nth(1)?, job))
            }),
            name => seen().or_else(|| SYSTEM_INSTALLERS.contains(&name).then(|| "/".into())),
        };
        // A scratch on the whole machine leaves the working directory real.
        root.filter(|root| root.parent().is_none() || !job.directory.starts_with(root))
    }

    /// The virtual environment that it runs from.
    fn environment(&self, job: &Job<'_>) -> Option<PathBuf> {
        let top = Path::new(OsStr::from_bytes(&self.program.path)).parent()?.parent()?;
        job.host.has_file(&top.join("pyvenv.cfg")).then(|| top.into())
    }

    fn has_option(&self, names: &[&str]) -> bool {
        let is_one = |word: &Vec<u8>| {
            let name = word.split(|&byte| byte == b'=').next().unwrap_or_default();
            let name = if name.starts_with(b"--") { name } else { name.get(..2).unwrap_or(name) };
            names.iter().any(|it| it.as_bytes() == name)
        };
        self.program.arguments().iter().any(is_one)
    }

    /// Whether npm writes `package.json` or the lock file, which a set-up could not.
    fn changes_its_project(&self, job: &Job<'_>) -> bool {
        let mut words = self.program.arguments().iter();
        let mut operands = Vec::new();
        while let Some(word) = words.next() {
            if NPM_OPTIONS_WITH_VALUES.iter().any(|option| option.as_bytes() == word) {
                words.next();
            } else if !word.starts_with(b"-") {
                operands.push(word);
            }
        }
        let keeps_lock = self.has_option(&["--no-package-lock"])
            || job.host.had_file(&self.directory(job).join("package-lock.json"));
        operands.first().is_none_or(|command| *command != b"ci")
            && !self.has_option(&["-g", "--global", "--no-save"])
            && (!keeps_lock || operands.len() > 1)
    }

    pub fn only_argument(&self) -> Option<&[u8]> {
        match self.program.arguments() {
            [word] => Some(word),
            _ => None,
        }
    }

    fn place_of(&self, word: &[u8], job: &Job<'_>) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(word));
        match (&self.program.chroot, path.strip_prefix("/")) {
            (Some(root), Ok(inside)) => root.join(inside),
            _ => self.directory(job).join(path),
        }
        .components()
        .collect()
    }

    /// Whether it needs nothing that the job makes, such as a wheel, which is different every time.
    pub fn can_come_first(&self, job: &Job<'_>) -> bool {
        !self.installs_a_project(job)
            && self.inputs(job).iter().all(|input| job.host.had_file(&input.path))
    }

    fn installs_a_project(&self, job: &Job<'_>) -> bool {
        let is_project = |word: &Vec<u8>| {
            let path = word.split(|&byte| byte == b'[').next().unwrap_or_default();
            let has = |file| job.host.has_file(&self.place_of(path, job).join(file));
            path == b"." || (path.contains(&b'/') && (has("pyproject.toml") || has("setup.py")))
        };
        (self.is_pip() || self.program.label() == "uv pip")
            && self.program.arguments().iter().any(is_project)
    }

    pub fn inputs(&self, job: &Job<'_>) -> Vec<Input> {
        let label = self.program.label();
        let implied = IMPLIED
            .iter()
            .filter(|(reader, _)| [&self.program.name, &label].iter().any(|it| it == reader));
        let implied =
            implied.flat_map(|(_, files)| *files).map(|file| self.directory(job).join(file));
        let implied = implied.filter(|path| job.host.had_file(path));
        let named = self.program.arguments().iter().filter_map(|word| {
            let value = value_of(word);
            let is_like_file = FILE_ENDINGS.iter().any(|ending| value.ends_with(ending.as_bytes()));
            let is_url = value.windows(3).any(|part| part == b"://");
            let path = match self.place_of(value, job) {
                source if label.ends_with("build-dep") && !job.host.has_file(&source) => {
                    source.join("debian/control")
                }
                path => path,
            };
            let is_file = (is_like_file && !is_url) || job.host.has_file(&path);
            // The interpreter that uv is told of is no input.
            let is_program = path.parent().is_some_and(|parent| parent.ends_with("bin"));
            (is_file && !is_program).then(|| Input { path, is_safe_to_record: is_safe(word) })
        });
        implied.map(|path| Input { path, is_safe_to_record: true }).chain(named).collect()
    }

    /// Its words for a shell that has none of the job's `PATH`, and how many of them are safe to record.
    pub fn words(&self) -> (Vec<Vec<u8>>, usize) {
        let program = &self.program;
        let script = program.script.unwrap_or(0);
        // A script names its interpreter itself.
        let start = if script > 0 && program.words[script - 1] == b"-m" { 0 } else { script };
        let mut words = program.words[start..].to_vec();
        let path = Path::new(OsStr::from_bytes(&program.path));
        let is_usual =
            ["/bin", "/sbin", "/usr/bin", "/usr/sbin"].iter().any(|it| path.starts_with(it));
        if path.file_name() == Some(OsStr::from_bytes(&words[0]))
            && !is_usual
            && program.chroot.is_none()
        {
            words[0].clone_from(&program.path);
        }
        (
            words,
            script + 1 - start
                + program.arguments().iter().take_while(|word| is_safe(word)).count(),
        )
    }
}

fn is_safe(word: &[u8]) -> bool {
    SAFE_WORDS.iter().any(|safe| safe.as_bytes() == word) || is_subcommand(word)
}

/// `list` for `--file=list` and `-rlist`.
fn value_of(word: &[u8]) -> &[u8] {
    match word {
        [b'-', b'-', ..] => word.splitn(2, |&byte| byte == b'=').nth(1).unwrap_or(word),
        [b'-', _, value @ ..] if !value.is_empty() => value,
        _ => word,
    }
}
