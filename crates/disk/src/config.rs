//! What a server is asked to do, and which requests make no sense together.

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use unladen_host::{Error, Result, refuse_if};
use unladen_nbd::Tls;

use crate::shortcut::Shortcuts;

/// A server. Each field is named for its option of `unladen disk serve`, and has that default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub storage: Storage,
    pub access: Access,
    pub operation: Operation,
}

/// The disks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    pub size: Option<u64>,
    pub store: Option<StoreKind>,
    pub dir: Option<PathBuf>,
    pub ram: Option<u64>,
    pub file: Option<PathBuf>,
    /// `file` names this descriptor, which is used as it was opened.
    pub descriptor: Option<RawFd>,
    pub base: Option<PathBuf>,
    /// A `base` that is a qcow2 image is served too, for the client to interpret.
    pub takes_any_base: bool,
    pub mkfs: Option<Format>,
    pub label: Option<OsString>,
    pub sharing: Sharing,
    pub grace: Option<Duration>,
    pub quota: Option<u64>,
    pub tenant_quota: Option<u64>,
    pub max_disks: Option<usize>,
    pub tenant_disks: Option<usize>,
    pub flush: Option<Flush>,
    pub readonly: bool,
    /// A `file` that cannot be written is served read-only.
    pub may_be_read_only: bool,
    /// Clients are not offered FUA, and so send flushes.
    pub hides_fua: bool,
    /// What is read from or written to `file` is not kept in the page cache.
    pub avoids_cache: bool,
}

/// Where the server listens, and for whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// `-` asks for a private one.
    pub unix: Option<PathBuf>,
    pub ipaddr: Option<String>,
    pub port: Option<u16>,
    pub allow: Vec<Network>,
    pub tls: Option<Tls>,
    pub tls_certificates: Option<PathBuf>,
    pub tls_verify_peer: bool,
    /// With `Tls::Offered`, a lack of certificates in the default place only turns TLS off.
    pub may_lack_certificates: bool,
    pub max_connections: Option<usize>,
    pub tenant_connections: Option<usize>,
    pub handshake_timeout: Option<Duration>,
    /// Structured replies are refused.
    pub only_simple_replies: bool,
    /// Block status is refused.
    pub hides_holes: bool,
    /// The one client is on standard input and output.
    pub on_stdin: bool,
    /// The SELinux label of the sockets.
    pub socket_label: Option<String>,
}

/// The server as a process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operation {
    pub run: Option<OsString>,
    pub exportname: String,
    pub pidfile: Option<PathBuf>,
    pub exit_with_parent: bool,
    pub log: Option<PathBuf>,
    pub metrics: Option<String>,
    pub verbose: bool,
    pub shortcuts: Option<Shortcuts>,
    /// The log starts empty.
    pub truncates_log: bool,
    /// A copy of the process serves, and [`serve`](crate::serve) returns once that is ready.
    pub in_background: bool,
    pub notices: Option<Destination>,
    /// The server's URI goes to standard output.
    pub prints_uri: bool,
    /// The server ends when its last client has gone.
    pub ends_with_clients: bool,
    /// Nothing is swapped out.
    pub locks_memory: bool,
    /// Who the server becomes once it has its sockets, as `USER` or `USER:GROUP`.
    pub user: Option<String>,
}

/// Where notices go. By default that is standard error, or syslog in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Stderr,
    Syslog,
    Nowhere,
}

/// Where a disposable disk's bytes live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    /// In memory.
    Memory,
    /// In an unnamed file.
    Disk,
    /// In memory while they are hot, and in an unnamed file otherwise.
    Tiered,
}

/// Which connections see the same disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// All of them, for as long as the server runs.
    #[default]
    All,
    /// Those that give the same name, unless it is empty.
    ByName,
    /// None.
    Never,
    /// Those that name the same file in the directory that is given as the file.
    ByFile,
}

/// What becomes of flushes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// They are answered after the real one.
    Keep,
    /// They are answered at once.
    Drop,
    /// As `Keep`, and every change is treated as if it had FUA.
    Force,
}

/// What fills a fresh disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// An empty filesystem of this type.
    Filesystem(String),
    /// A shell script that writes to the unnamed file `$disk`.
    Command(OsString),
    /// A shell script that makes a file at the path `$disk`, as under nbdkit, and its variables.
    Recipe(OsString, Vec<(String, OsString)>),
}

impl From<OsString> for Format {
    /// One word of letters and digits is a filesystem's type, and anything else a command.
    fn from(text: OsString) -> Self {
        match text.to_str().map(|text| text.strip_prefix("mkfs.").unwrap_or(text)) {
            Some(word) if word.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                Self::Filesystem(word.to_ascii_lowercase())
            }
            _ => Self::Command(text),
        }
    }
}

/// One address, or a range of them in CIDR form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| {
            Error::new(format!("{text:?} is not a network; write it like 10.0.0.0/8 or fd00::/8"))
        })
    }
}

const LARGEST_DISK: u64 = i64::MAX as u64;
const SMALLEST_RAM: u64 = 1 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// How many of `most` disks or connections one tenant may have by default. A limit of a few is
/// meant for one client, which must be able to reach it.
pub(crate) fn tenants_share(most: usize) -> usize {
    if most < 16 { most } else { most - most / 4 }
}

impl Config {
    pub(crate) fn check(&self) -> Result<()> {
        self.storage.check()?;
        self.access.check()?;
        let has_command = self.operation.run.is_some();
        refuse_if(
            self.access.on_stdin
                && (has_command || self.operation.prints_uri || self.access.has_address()),
            "-s serves standard input and output alone; leave out -U, -i, -p, --run and --print-uri",
        )?;
        refuse_if(
            self.operation.user.is_some() && has_command,
            "as another user, the server could not end the command of --run; start it all as that user",
        )?;
        refuse_if(
            self.access.unix.as_deref() == Some("-".as_ref()) && self.operation.run.is_none(),
            "nobody could find the private socket of -U -; add --run, or name a path",
        )
    }
}

impl Storage {
    fn check(&self) -> Result<()> {
        let is_temporary = matches!(self.sharing, Sharing::ByName | Sharing::Never);
        if self.file.is_some() {
            let for_disposable_disks = [
                ("--size", self.size.is_some()),
                ("--store", self.store.is_some()),
                ("--dir", self.dir.is_some()),
                ("--base", self.base.is_some()),
                ("--mkfs", self.mkfs.is_some()),
                ("--temporary", is_temporary),
                ("--quota", self.quota.is_some()),
            ];
            if let Some((option, _)) = for_disposable_disks.iter().find(|(_, is_given)| *is_given) {
                return Err(Error::new(format!(
                    "{option} is for disposable disks, but --file is served in place; leave one \
                     out, or use --base for disposable copies of the file"
                )));
            }
        }
        let is_tiered = self.store == Some(StoreKind::Tiered);
        let is_sized = self.size.is_some() || self.file.is_some() || self.base.is_some();
        let is_sized_by_command =
            matches!(self.mkfs, Some(Format::Command(_) | Format::Recipe(..)));
        let faults = [
            (!is_sized, "there is nothing to serve; give --size, --base or --file"),
            (self.size == Some(0) && !is_sized_by_command, "the size is 0; write it like 16G"),
            (
                [self.quota, self.tenant_quota].contains(&Some(0)),
                "a quota of 0 holds nothing; for no quota, leave the option out",
            ),
            (self.size > Some(LARGEST_DISK), "--size must be under 8E"),
            (is_tiered && self.ram.is_none(), "--store tiered needs --ram, such as --ram 4G"),
            (
                !is_tiered && self.ram.is_some(),
                "--ram needs --store tiered; to bound another store, use --quota",
            ),
            (self.ram.is_some_and(|ram| ram < SMALLEST_RAM), "--ram must be at least 1M"),
            (
                self.base.is_some() && self.mkfs.is_some(),
                "--mkfs would overwrite what --base holds; leave one out",
            ),
            (
                matches!(&self.mkfs, Some(Format::Filesystem(kind)) if kind.is_empty()),
                "--mkfs is empty; name a filesystem, such as ext4",
            ),
            (self.label.is_some() && self.mkfs.is_none(), "--label needs --mkfs"),
            (self.grace.is_some() && !is_temporary, "--grace needs --temporary"),
            (self.grace > Some(LONGEST_WAIT), "--grace must be at most 30 days"),
            (self.max_disks.is_some() && !is_temporary, "--max-disks needs --temporary"),
            (self.tenant_disks.is_some() && !is_temporary, "--tenant-disks needs --temporary"),
            (self.tenant_disks == Some(0), "--tenant-disks must be at least 1"),
            (self.max_disks == Some(0), "--max-disks must be at least 1"),
            (
                self.tenant_quota.is_some() && !is_temporary,
                "--tenant-quota needs --temporary; for one shared disk, use --quota",
            ),
        ];
        faults.into_iter().try_for_each(|(is_amiss, message)| refuse_if(is_amiss, message))
    }

    pub(crate) fn flush(&self) -> Flush {
        self.flush.unwrap_or(if self.file.is_some() { Flush::Keep } else { Flush::Drop })
    }

    pub(crate) fn directory(&self) -> PathBuf {
        let from_environment = || std::env::var_os("TMPDIR").filter(|path| !path.is_empty());
        self.dir.clone().unwrap_or_else(|| from_environment().unwrap_or("/var/tmp".into()).into())
    }
}

impl Access {
    fn check(&self) -> Result<()> {
        let is_unusable = |time: Duration| time.is_zero() || time > LONGEST_WAIT;
        let faults = [
            (
                self.tls_verify_peer && self.tls == Some(Tls::Off),
                "--tls-verify-peer needs TLS; use --tls=require",
            ),
            (self.tenant_connections == Some(0), "--tenant-connections must be at least 1"),
            (self.max_connections == Some(0), "--max-connections must be at least 1"),
            (
                self.handshake_timeout.is_some_and(is_unusable),
                "--handshake-timeout must be more than 0 and at most 30 days",
            ),
        ];
        faults.into_iter().try_for_each(|(is_amiss, message)| refuse_if(is_amiss, message))
    }

    pub(crate) fn has_address(&self) -> bool {
        self.unix.is_some() || self.ipaddr.is_some() || self.port.is_some()
    }

    pub(crate) fn tls(&self) -> Tls {
        self.tls.unwrap_or(match (self.tls_verify_peer, &self.tls_certificates) {
            (true, _) => Tls::Required,
            (false, Some(_)) => Tls::Offered,
            (false, None) => Tls::Off,
        })
    }

    /// Whether the operator has said who may connect over TCP. Otherwise that is our own user and root,
    /// on loopback.
    pub(crate) fn is_guarded(&self) -> bool {
        !self.allow.is_empty() || (self.tls_verify_peer && self.tls() == Tls::Required)
    }

    pub(crate) fn allows(&self, peer: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(peer))
    }
}
