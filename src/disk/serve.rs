//! The options of `unladen disk serve`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use unladen_disk::{Config, Flush, Sharing, Shortcut, StoreKind};
use unladen_host::size::parse as parse_size;

use super::server_options::ServerOptions;

#[derive(Args)]
pub struct Options {
    /// Serve a disposable disk of this size
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,

    /// Where its bytes live [default: memory]
    #[arg(long, ignore_case = true)]
    store: Option<Store>,

    /// Where the disk and tiered stores keep their unnamed files [default: $TMPDIR or /var/tmp]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// The memory that all tiered disks share
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    ram: Option<u64>,

    /// Serve an existing file or block device in place
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    /// Whether flushes are real [default: keep for --file, otherwise drop]
    #[arg(long, value_name = "keep|drop", ignore_case = true, hide_possible_values = true)]
    flush: Option<FlushMode>,

    /// Give each export name a fresh disk, for whoever knows that name, and the empty name a private one
    #[arg(long)]
    temporary: bool,

    /// How long a named disk outlives its last connection [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = unladen_host::duration::parse)]
    grace: Option<Duration>,

    /// Format fresh disks: ext4, xfs, another type, or a shell command that writes to "$disk"
    #[arg(long, value_name = "TYPE")]
    mkfs: Option<OsString>,

    /// The label for --mkfs
    #[arg(long)]
    label: Option<OsString>,

    /// Start fresh disks as copies of this raw image, which is never written
    #[arg(long, value_name = "IMAGE")]
    base: Option<PathBuf>,

    /// The most bytes stored in all [default: 60% of memory, or 80% of the room in --dir]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    quota: Option<u64>,

    /// The most bytes stored for one certificate, or else for one user or address
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    tenant_quota: Option<u64>,

    /// The most temporary disks [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_disks: Option<usize>,

    /// The most connections past their handshake [default: 4096, or one for each 7.5M of memory]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_connections: Option<usize>,

    /// The most temporary disks of one tenant [default: three quarters of --max-disks]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    tenant_disks: Option<usize>,

    /// The most connections of one tenant [default: three quarters of --max-connections]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    tenant_connections: Option<usize>,

    /// How long a client may take over its handshake [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = unladen_host::duration::parse, help_heading = "Limits")]
    handshake_timeout: Option<Duration>,

    #[command(flatten)]
    server: ServerOptions,

    /// Append each request to this file, in the format of nbdkit's log filter; - is standard error
    #[arg(long, value_name = "FILE", help_heading = "Operation")]
    log: Option<PathBuf>,

    /// Serve Prometheus metrics on this port, or address and port
    #[arg(long, value_name = "[ADDR:]PORT", help_heading = "Operation")]
    metrics: Option<String>,

    /// Always take these shortcuts, and no others [default: those that each connection finds faster]
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true,
        help_heading = "Operation"
    )]
    shortcuts: Option<Vec<ShortcutName>>,

    /// Accepted as nbdkit's habit: this server always stays in the foreground
    #[arg(short, long = "foreground", hide = true)]
    foreground: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Store {
    Memory,
    Disk,
    Tiered,
}

#[derive(Clone, Copy, ValueEnum)]
enum FlushMode {
    Keep,
    Drop,
}

#[derive(Clone, Copy, ValueEnum)]
enum ShortcutName {
    Lend,
    Nap,
    Poll,
    Announce,
    None,
}

impl ShortcutName {
    fn shortcut(self) -> Option<Shortcut> {
        match self {
            Self::Lend => Some(Shortcut::Lend),
            Self::Nap => Some(Shortcut::Nap),
            Self::Poll => Some(Shortcut::Poll),
            Self::Announce => Some(Shortcut::Announce),
            Self::None => None,
        }
    }
}

impl Options {
    pub fn into_config(self) -> Config {
        let mut config = self.server.into_config();
        let Config { storage, access, operation, .. } = &mut config;
        storage.size = self.size;
        storage.store = self.store.map(|store| match store {
            Store::Memory => StoreKind::Memory,
            Store::Disk => StoreKind::Disk,
            Store::Tiered => StoreKind::Tiered,
        });
        storage.dir = self.dir;
        storage.ram = self.ram;
        storage.file = self.file;
        storage.flush = self.flush.map(|flush| match flush {
            FlushMode::Keep => Flush::Keep,
            FlushMode::Drop => Flush::Drop,
        });
        storage.sharing = if self.temporary { Sharing::ByName } else { Sharing::All };
        storage.grace = self.grace;
        storage.mkfs = self.mkfs.map(Into::into);
        storage.label = self.label;
        storage.base = self.base;
        storage.quota = self.quota;
        storage.tenant_quota = self.tenant_quota;
        storage.max_disks = self.max_disks;
        storage.tenant_disks = self.tenant_disks;
        access.tenant_connections = self.tenant_connections;
        access.max_connections = self.max_connections;
        access.handshake_timeout = self.handshake_timeout;
        operation.log = self.log;
        operation.metrics = self.metrics;
        operation.shortcuts = self
            .shortcuts
            .map(|names| names.into_iter().filter_map(ShortcutName::shortcut).collect());
        config
    }
}
