//! A server from its start to its end.

mod accept;
mod background;
mod caller;
mod created_files;
mod lifetime;
mod listeners;
mod local_user;
mod stdio;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use rustls::ServerConfig;
use sd_notify::NotifyState;
use unladen_endpoint::{discovery, tls};
use unladen_host::user::{self, User};
use unladen_host::{Context, Result, refuse_if};
use unladen_nbd::Tls;

use self::accept::Sockets;
use self::background::Parent;
use self::created_files::CreatedFiles;
use self::lifetime::Lifetime;
use self::listeners::Listeners;
use self::stdio::Stdio;
use crate::admission::Connections;
use crate::budget::{Budget, Resources};
use crate::config::{Access, Config, Destination, Flush, Sharing, tenants_share};
use crate::connection::Service;
use crate::disks::Disks;
use crate::log::Log;
use crate::metrics;
use crate::notices::Notices;

/// Each of the three waits at the end: for requests, for their threads, and for the log.
const PARTING: Duration = Duration::from_millis(300);

/// Makes this process a server, and gives the status to exit with once that is over. `notice` is
/// given each line for the operator.
///
/// Call it before starting any thread, and exit when it returns: it takes over the signals that end
/// a process, raises the open-files limit, and leaves the disks for the kernel to free.
pub fn serve(config: Config, notice: fn(&str)) -> Result<u8> {
    config.check()?;
    check_outputs(&config)?;
    // These are addressed to this process, and not to a copy.
    let inherited = Listeners::inherited(&config.access)?;
    let notices = Notices::new(notice, config.operation.notices);
    if config.operation.in_background && inherited.sockets.is_empty() {
        background::start(|parent| run(config, inherited, notices, parent)).map(|()| 0)
    } else {
        run(config, inherited, notices, &mut { Parent::NONE })
    }
}

fn run(
    mut config: Config,
    inherited: Listeners,
    notices: Notices,
    parent: &mut Parent,
) -> Result<u8> {
    let tls = load_certificates(&mut config.access, &notices)?;
    let Config { storage, access, operation } = &config;
    let mut lifetime = Lifetime::begin(operation.exit_with_parent)?;
    let stdio = access.on_stdin.then(|| Stdio::take(&notices)).transpose()?;
    let user = operation.user.as_deref().map(User::look_up).transpose()?;
    let user = user.filter(|user| !user.is_current());
    if operation.locks_memory {
        lock_memory(user.is_some())?;
    }
    let budget = Budget::of(Resources::probe(storage), &config);
    note_shortages(&config, budget, &notices);
    let make_disks = || Disks::new(storage, budget, lifetime.signals, &notices);
    let disks =
        user::with_rights_of(user.as_ref(), make_disks).context("cannot act as --user")??;
    let metrics = operation.metrics.as_ref().map(|at| metrics::listen(at, access)).transpose()?;
    let discovery = discovery::listen().map_err(|error| {
        notices.always(format_args!("`disk list` will not find this server: {error}"));
    });
    let open_log = |path: &PathBuf| {
        Log::open(path, user.as_ref()).context(format_args!("cannot write {}", path.display()))
    };
    let log = operation.log.as_ref().map(open_log).transpose()?;

    lifetime.take_over_signals();
    let mut created_files = CreatedFiles::default();
    let listeners = match inherited.sockets.is_empty() && stdio.is_none() {
        true => Listeners::bind(&config, &mut created_files)?,
        false => inherited,
    };
    // After the sockets, so that a second start leaves the first one's log alone.
    if let Some(log) = log.as_ref().filter(|_| operation.truncates_log) {
        log.truncate().context("cannot empty the log")?;
    }
    let uris: Vec<_> =
        listeners.endpoints.iter().map(|at| at.uri(access.tls() == Tls::Required, "")).collect();
    if let Some(uri) = uris.first().filter(|_| operation.prints_uri) {
        writeln!(std::io::stdout(), "{uri}").context("cannot print the URI")?;
    }
    if stdio.is_none() && (operation.run.is_none() || operation.verbose) {
        notices.always(format_args!("serving {}", uris.join(" and ")));
    }
    if let Some(address) = metrics.as_ref().and_then(|socket| socket.local_addr().ok()) {
        notices.always(format_args!("metrics are at http://{address}/metrics"));
    }
    let share = access.tenant_connections.unwrap_or(tenants_share(budget.connections));
    let connections = Arc::new(Connections::new(budget.connections, share, budget.handshakes));
    let service = Arc::new(Service { config, budget, disks, connections, tls, log, notices });

    let operation = &service.config.operation;
    if let Some(path) = &operation.pidfile {
        created_files.write_pid_file(path)?;
    }
    // Before any thread starts, since each has credentials of its own.
    user.as_ref().map(User::switch).transpose()?;
    start_helpers(&service)?;
    if let Some(script) = &operation.run {
        lifetime.run(script, &service.config, &listeners.endpoints)?;
    }
    // After the command has started, since it should have the limit that the user set.
    raise_open_files_limit(budget.descriptors);
    let keeps_stderr = operation.notices == Some(Destination::Stderr);
    if parent.release(keeps_stderr).context("cannot go into the background")? {
        service.notices.note_loss_of_stderr();
    }
    stdio.map(|stdio| stdio.serve(service.clone())).transpose()?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let sockets = Sockets { clients: listeners.sockets, uris, discovery: discovery.ok(), metrics };
    let status = sockets.accept_until_end(&service, &mut lifetime);
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let finished = finish(&service);
    std::mem::forget(service);
    finished.and(status)
}

/// The limit on locked memory counts addresses, of which a sparse disk has far more than it uses.
fn lock_memory(gives_up_privilege: bool) -> Result<()> {
    let attempt = "cannot keep the server's memory from being swapped";
    let has_privilege =
        capabilities(None).is_ok_and(|ours| ours.effective.contains(CapabilitySet::IPC_LOCK));
    if gives_up_privilege || !has_privilege {
        setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None })
            .advise(attempt, "start it as root, or with `ulimit -l unlimited`")?;
    }
    unladen_sys::pages::lock_all().advise(attempt, "that takes Linux 5.18")
}

fn check_outputs(Config { storage, operation, .. }: &Config) -> Result<()> {
    let identity = |path: &Option<PathBuf>| {
        path.as_ref()?.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let image = identity(&storage.file).or(identity(&storage.base));
    refuse_if(
        image.is_some() && [&operation.log, &operation.pidfile].map(identity).contains(&image),
        "the log or the pid file would be written into the disk's image; give it another path",
    )
}

/// Says which of the operator's figures the host cannot keep to.
fn note_shortages(Config { storage, access, .. }: &Config, budget: Budget, notices: &Notices) {
    for (asked, fitting, things) in [
        (access.max_connections, budget.connections, "connections"),
        (storage.max_disks, budget.disks, "disks"),
    ] {
        if asked > Some(fitting) {
            notices.always(format_args!(
                "the open-files limit leaves room for only {fitting} {things}"
            ));
        }
    }
    if storage.ram > Some(budget.block_bytes) {
        let most = unladen_sys::show_size(budget.block_bytes);
        notices.always(format_args!("--ram above {most} can run this server out of memory"));
    }
}

/// Within the hard limit. More than the server could use would slow a sweep in mkfs.
fn raise_open_files_limit(wanted: usize) {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.current.map(|current| current.max(wanted as u64));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

fn load_certificates(access: &mut Access, notices: &Notices) -> Result<Option<Arc<ServerConfig>>> {
    if access.tls() == Tls::Off {
        return Ok(None);
    }
    let directory = access.tls_certificates.as_deref();
    let is_optional =
        access.may_lack_certificates && access.tls() == Tls::Offered && directory.is_none();
    match tls::for_server(directory, access.tls_verify_peer, |text| notices.always(text)) {
        Err(error) if is_optional => {
            notices.always(format_args!("serving without TLS: {error}"));
            access.tls = Some(Tls::Off);
            Ok(None)
        }
        loaded => loaded.map(Some),
    }
}

fn start_helpers(service: &Arc<Service>) -> Result<()> {
    let start = |name: &str, work: fn(&Service)| {
        let thread = std::thread::Builder::new().name(name.into());
        let service = service.clone();
        thread.spawn(move || work(&service)).map(drop).context("cannot start a thread")
    };
    if service.config.storage.sharing != Sharing::All {
        start("expiry", |service| service.disks.delete_as_they_expire())?;
        start("mkfs", |service| {
            service.disks.factory.formatter.iter().for_each(|f| f.make_spares_as_asked())
        })?;
    }
    start("log", |service| {
        service.log.iter().for_each(|log| log.write_as_lines_come(&service.notices))
    })
}

fn finish(service: &Service) -> Result<()> {
    service.disks.factory.formatter.iter().for_each(|formatter| formatter.kill_all());
    // Requests that have arrived are still answered, if their clients read.
    service.connections.hang_up(Shutdown::Read, PARTING);
    service.connections.hang_up(Shutdown::Both, PARTING);
    if let Some(log) = &service.log {
        log.finish(PARTING);
    }
    let storage = &service.config.storage;
    match &storage.file {
        Some(path) if storage.flush() == Flush::Drop && !storage.readonly => {
            service.disks.flush_all().context(format_args!("cannot flush {}", path.display()))
        }
        _ => Ok(()),
    }
}
