//! The options that `disk serve` spells as nbdkit does.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use unladen_disk::{Config, Network, Tls};

#[derive(Args)]
pub struct ServerOptions {
    /// Refuse writes
    #[arg(short, long, alias = "read-only")]
    readonly: bool,

    /// Listen on a Unix socket; with --run, - is a private one
    #[arg(short = 'U', long, value_name = "PATH", help_heading = "Access")]
    unix: Option<PathBuf>,

    /// Listen on this address; beyond loopback that needs --allow or --tls-verify-peer
    #[arg(short, long, alias = "ip-addr", value_name = "ADDR", help_heading = "Access")]
    ipaddr: Option<String>,

    /// Listen on this TCP port; 0 is any free one
    #[arg(short, long, help_heading = "Access")]
    port: Option<u16>,

    /// Take TCP clients from these networks [default: our own user and root, on loopback]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', help_heading = "Access")]
    allow: Vec<Network>,

    /// Whether clients may or must use TLS
    /// [default: require with --tls-verify-peer, on with --tls-certificates, otherwise off]
    #[arg(long, value_parser = tls_mode(), ignore_case = true, help_heading = "Access")]
    tls: Option<Tls>,

    /// Where ca-cert.pem, server-cert.pem and server-key.pem are
    #[arg(long, value_name = "DIR", help_heading = "Access")]
    tls_certificates: Option<PathBuf>,

    /// Check clients' certificates; each is then a tenant with names of its own
    #[arg(long, help_heading = "Access")]
    tls_verify_peer: bool,

    /// Serve while this shell command runs, with $uri set, and exit with its status
    #[arg(long, value_name = "SHELL", help_heading = "Operation")]
    run: Option<OsString>,

    /// The export name in $uri
    #[arg(short, long, value_name = "NAME", help_heading = "Operation")]
    #[arg(aliases = ["export", "export-name"])]
    exportname: Option<String>,

    /// Write the process id here once clients can connect
    #[arg(short = 'P', long, alias = "pid-file", value_name = "FILE", help_heading = "Operation")]
    pidfile: Option<PathBuf>,

    /// Exit when the parent process does
    #[arg(long, help_heading = "Operation")]
    exit_with_parent: bool,

    /// Say when each connection starts and ends
    #[arg(short, long, help_heading = "Operation")]
    verbose: bool,
}

fn tls_mode() -> impl TypedValueParser<Value = Tls> {
    let modes = [
        (Tls::Off, PossibleValue::new("off").aliases(["0", "false", "no"])),
        (Tls::Offered, PossibleValue::new("on").aliases(["1", "true", "yes"])),
        (Tls::Required, PossibleValue::new("require").aliases(["required", "force"])),
    ];
    PossibleValuesParser::new(modes.clone().map(|(_, words)| words)).map(move |word| {
        let mode = modes.iter().find(|(_, words)| words.matches(&word, true));
        mode.map_or(Tls::Required, |(mode, _)| *mode)
    })
}

impl ServerOptions {
    pub fn into_config(self) -> Config {
        let mut config = Config::default();
        let Config { storage, access, operation, .. } = &mut config;
        storage.readonly = self.readonly;
        access.unix = self.unix;
        access.ipaddr = self.ipaddr;
        access.port = self.port;
        access.allow = self.allow;
        access.tls = self.tls;
        access.tls_certificates = self.tls_certificates;
        access.tls_verify_peer = self.tls_verify_peer;
        operation.run = self.run;
        operation.exportname = self.exportname.unwrap_or_default();
        operation.pidfile = self.pidfile;
        operation.exit_with_parent = self.exit_with_parent;
        operation.verbose = self.verbose;
        config
    }
}
