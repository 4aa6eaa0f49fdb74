//! What to do about particular programs. Add a row only after trying it on the real tool.
//!
//! The first row of a kind that fits is taken, so a row with `under` comes before one without.

use crate::analysis::Image;

#[derive(Debug, PartialEq)]
pub(crate) struct Advice {
    /// The kind of cost.
    pub kind: &'static str,
    /// Names, without any version at their end, or their starts and a `*`. With none, the row is for any program.
    pub programs: &'static [&'static str],
    /// The program must have one of these arguments, if there are any.
    pub commands: &'static [&'static str],
    /// And one of these programs above it, if there are any.
    pub under: &'static [&'static str],
    /// The starts of arguments which show that the remedy is in use, or would do nothing.
    /// A cost asks about these with [`is_in_use`](Self::is_in_use).
    pub unless: &'static [&'static str],
    pub needs: Need,
    pub remedy: Option<&'static str>,
    /// The part of the cost that the remedy removes.
    pub saves: f64,
    pub note: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    /// Several children that could run side by side.
    Children,
    /// Enough input to be cut into blocks.
    LongRun,
    UserNamespaces,
    /// A script of autoconf's, which is known by the `conftest` files that it compiles.
    Autoconf,
}

const ANY: Advice = Advice {
    kind: "",
    programs: &[],
    commands: &[],
    under: &[],
    unless: &[],
    needs: Need::Nothing,
    remedy: None,
    saves: 1.0,
    note: "",
};

/// These are for a host that allows no scratch. Elsewhere the remedy is `--setup`.
const SETUP: Advice = Advice {
    kind: "setup",
    note: "if every run installs the same, do it once: in the image, or as a layer with unladen run --setup",
    ..ANY
};
const TRIGGER: Advice = Advice { kind: "trigger", ..ANY };
const STORM: Advice = Advice { kind: "process-storm", ..ANY };
const IDLE: Advice = Advice { kind: "idle-cores", saves: 0.85, ..ANY };

static TABLE: &[Advice] = &[
    Advice {
        programs: &["apt", "apt-get"],
        commands: &[
            "install",
            "reinstall",
            "build-dep",
            "satisfy",
            "update",
            "upgrade",
            "dist-upgrade",
        ],
        remedy: Some("RUN apt-get update && apt-get install -y PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["dpkg"],
        commands: &["-i", "--install", "--unpack", "--configure"],
        remedy: Some("RUN dpkg -i PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["dnf", "dnf-", "microdnf", "yum"],
        commands: &["install", "builddep", "upgrade", "update"],
        remedy: Some("RUN dnf install -y PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["rpm"],
        commands: &["-i", "-U", "-ivh", "-Uvh", "--install", "--upgrade"],
        remedy: Some("RUN rpm -i PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["mmdebstrap", "debootstrap"],
        remedy: Some("tar -C ROOT -xf root.tar"),
        saves: 0.95,
        note: "make the root once, keep it as an archive, and unpack that in each job",
        ..SETUP
    },
    Advice {
        programs: &["pip"],
        commands: &["install"],
        remedy: Some("uv pip install PACKAGES"),
        saves: 0.9,
        note: "uv takes pip's arguments; or install them once, in the image that jobs start from",
        ..SETUP
    },
    Advice { programs: &["venv"], remedy: Some("RUN python3 -m venv DIRECTORY"), ..SETUP },
    Advice {
        programs: &["uv"],
        commands: &["install", "sync"],
        remedy: Some("RUN uv pip install PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["conda", "mamba", "micromamba"],
        commands: &["create", "install"],
        remedy: Some("RUN micromamba create -y -n NAME PACKAGES"),
        ..SETUP
    },
    Advice {
        programs: &["npm"],
        commands: &["ci", "install", "i"],
        remedy: Some("RUN npm ci"),
        ..SETUP
    },
    Advice { remedy: Some("RUN COMMAND"), ..SETUP },
    Advice {
        programs: &["mandb"],
        under: &["dpkg"],
        remedy: Some("rm -f /var/lib/man-db/auto-update"),
        note: "do this before installing; apropos and whatis then miss new pages",
        ..TRIGGER
    },
    Advice {
        programs: &["mandb"],
        remedy: Some("ln -sf /bin/true /usr/local/bin/mandb"),
        note: "or leave the call out; only apropos and whatis read its index",
        ..TRIGGER
    },
    Advice {
        programs: &["compileall", "mambaf*"],
        under: &["micromamba"],
        remedy: Some("micromamba create --no-pyc"),
        note: "Python then compiles only what it imports",
        ..TRIGGER
    },
    Advice {
        programs: &["pip"],
        commands: &["install"],
        unless: &["--no-compile"],
        remedy: Some("pip install --no-compile"),
        note: "Python then compiles only what it imports",
        ..TRIGGER
    },
    Advice {
        programs: &["compileall", "py3compile"],
        note: "Python compiles what it imports by itself, so a job that is thrown away can do without",
        ..TRIGGER
    },
    Advice {
        programs: &["fc-cache"],
        remedy: Some("ln -sf /bin/true /usr/local/bin/fc-cache"),
        note: "the first program that needs the fonts then makes their cache",
        ..TRIGGER
    },
    Advice { note: "if the job reads nothing of this cache, turn its renewal off", ..TRIGGER },
    Advice {
        programs: &["configure"],
        needs: Need::Autoconf,
        unless: &["-C", "--cache-file", "--config-cache"],
        remedy: Some("./configure --cache-file=FILE"),
        saves: 0.8,
        note: "keep FILE from run to run, and remove it when the compiler or the libraries change",
        ..STORM
    },
    Advice {
        programs: &["faked", "faked-sysv", "faked-tcp"],
        needs: Need::UserNamespaces,
        remedy: Some("unshare -r COMMAND"),
        saves: 0.85,
        note: "in place of fakeroot; files can then be given to root, but to no other user",
        ..STORM
    },
    Advice { note: "give one process many files at a time, as xargs and find -exec + do", ..STORM },
    Advice {
        programs: &["make", "gmake"],
        unless: &["-j", "--jobs"],
        needs: Need::Children,
        remedy: Some("make -j\"$(nproc)\""),
        note: "this saves less if targets depend on one another, and the makefile must name all that do",
        ..IDLE
    },
    Advice {
        programs: &["xz"],
        needs: Need::LongRun,
        unless: &["-T", "--threads", "-d", "--decompress", "-t", "--test"],
        remedy: Some("xz -T0 --block-size=4MiB"),
        note: "the archive is a little larger",
        ..IDLE
    },
    Advice {
        programs: &["gzip"],
        unless: &["-d", "--decompress", "-t", "--test"],
        remedy: Some("pigz"),
        note: "it takes gzip's arguments, and writes the same format",
        ..IDLE
    },
];

impl Advice {
    /// The row that names this program.
    pub fn about(kind: &str, image: &Image) -> Option<&'static Self> {
        TABLE.iter().find(|row| {
            row.kind == kind
                && is_among(image, row.programs)
                && (row.commands.is_empty()
                    || row.commands.iter().any(|word| image.program.has_argument(word)))
                && (row.under.is_empty() || image.lineage().any(|above| is_among(above, row.under)))
        })
    }

    /// The row for a program that no row names.
    pub fn general(kind: &str) -> &'static Self {
        TABLE.iter().find(|row| row.kind == kind && row.programs.is_empty()).unwrap_or(&ANY)
    }

    /// Whether its arguments, or those of a namesake above it, leave the remedy nothing to do.
    pub fn is_in_use(&self, image: &Image) -> bool {
        image.lineage().filter(|above| above.name() == image.name()).any(|above| {
            let words = above.program.arguments();
            words.iter().enumerate().any(|(position, word)| {
                let mut values = self.unless.iter().filter_map(|start| value_after(word, start));
                // As in -j1, which asks for what there is without it.
                values.any(|value| match value {
                    [] => words.get(position + 1).is_none_or(|next| next != b"1"),
                    value => value != b"1" && value != b"=1",
                })
            })
        })
    }
}

/// What follows `option` in `word`. A short option may come after others, as in `-sj2`.
fn value_after<'a>(word: &'a [u8], option: &str) -> Option<&'a [u8]> {
    match (option.as_bytes(), word) {
        (&[b'-', letter], [b'-', letters @ ..]) if !letters.starts_with(b"-") => {
            let position = letters.iter().position(|&one| one == letter)?;
            let rest = &letters[position + 1..];
            // Otherwise the letter is in another option's value, as in `-Cobj`.
            let is_option = position == 0
                || if rest.is_empty() {
                    position <= 2
                } else {
                    rest.iter().all(u8::is_ascii_digit) || letters.len() <= 3
                };
            is_option.then_some(rest)
        }
        (option, _) => word.strip_prefix(option),
    }
}

fn is_among(image: &Image, names: &[&str]) -> bool {
    let name = image.name().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    names.iter().any(|known| {
        known.strip_suffix('*').map_or(*known == name, |start| name.starts_with(start))
    })
}

/// Whether it is a package manager or was started by one, so that the user cannot change how it is run.
pub(crate) fn is_installing(image: &Image) -> bool {
    image.lineage().any(|above| Advice::about(SETUP.kind, above).is_some())
}
