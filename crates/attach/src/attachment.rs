//! `disk attach` and `disk detach`: a device that the user looks after.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use unladen_endpoint::Uri;
use unladen_host::{Context, Error, Result, refuse_if};
use unladen_sys::signal;

use crate::device::{Device, node, with_retries};
use crate::dial::Dialler;
use crate::helper::{self, Event, Helper};
use crate::kernel::Kernel;
use crate::stop::{self, Stop};
use crate::supervisor::{Connected, Options, Supervisor};

const MOST_CONNECTIONS: usize = 64;
const LONGEST_RECONNECT_TIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A disk to attach. Each field is named for its option of `unladen disk attach`.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    pub uri: String,
    pub device: Option<PathBuf>,
    pub connections: Option<usize>,
    pub timeout: Option<Duration>,
    pub readonly: bool,
    pub tls_certificates: Option<PathBuf>,
}

impl Attachment {
    /// Attaches the disk, and leaves a process that reconnects it until it is detached. That one's
    /// notices go to the kernel's log. Needs a process with one thread.
    pub fn start(&self, notice: fn(&str)) -> Result<Device> {
        let work = |line: &helper::Line| {
            let stop = Stop::start()?;
            let (supervisor, device) = self.connect(&|text| line.tell(&Event::Notice(text)))?;
            if line.has_hung_up() {
                // Nobody would learn the device's name.
                supervisor.cut_off();
                return Ok(());
            }
            let _ = std::env::set_current_dir("/");
            let announce = || line.tell(&Event::Attached(device.clone()));
            let log = |text: String| {
                let line =
                    format!("<4>unladen: {}: {}\n", device.path.display(), text.escape_debug());
                let _ = File::options()
                    .write(true)
                    .open("/dev/kmsg")
                    .and_then(|mut log| log.write_all(line.as_bytes()));
            };
            stop.supervise(supervisor, announce, &log).inspect_err(|error| log(error.to_string()))
        };
        Helper::start(work, notice).map(|(_, device)| device)
    }

    /// The same in this process, which SIGTERM or SIGINT then has detach the disk.
    pub fn run(&self, attached: impl FnOnce(&Device), notice: fn(&str)) -> Result<()> {
        let inherited = signal::block(&stop::SIGNALS);
        let stop = Stop::start()?;
        let (supervisor, device) =
            self.connect(&|text| notice(&text)).inspect_err(|_| inherited.restore())?;
        let announce = || {
            attached(&device);
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        };
        stop.supervise(supervisor, announce, &|text| notice(&text))
    }

    fn connect(&self, notice: &dyn Fn(String)) -> Result<(Supervisor, Device)> {
        let mut uri: Uri = self.uri.parse()?;
        uri.tls_certificates = self.tls_certificates.clone().or(uri.tls_certificates);
        refuse_if(
            self.connections.is_some_and(|count| !(1..=MOST_CONNECTIONS).contains(&count)),
            "--connections must be from 1 to 64",
        )?;
        refuse_if(
            self.timeout > Some(LONGEST_RECONNECT_TIME),
            "--timeout must be at most 30 days",
        )?;
        let index = self.device.as_deref().map(index_of).transpose()?;
        let kernel = Kernel::open()?;
        let server = uri.server();
        let reached = Connected::new(Dialler::new(uri.anchored()?)?)?;
        let mut shown = reached.connection.offer.clone();
        if self.readonly {
            shown.make_read_only();
        }
        let options =
            Options { index, connections: self.connections, reconnect_time: self.timeout };
        let supervisor = Supervisor::start(kernel, reached, &shown, &options)?;
        let device = supervisor.device(server);
        if self.connections > Some(device.connections) {
            notice(format!("the server allows only {} of the connections", device.connections));
        }
        if !supervisor.can_reconnect() {
            notice("if the connection breaks the device fails, since this disk could not be known again".into());
        }
        Ok((supervisor, device))
    }
}

/// Flushes a device and releases it. With `force` it may be mounted, and is not flushed.
pub fn detach(device: &Path, force: bool) -> Result<()> {
    let index = index_of(device)?;
    let kernel = Kernel::open()?;
    let path = node(index);
    let attempt = format!("cannot detach {}", device.display());
    let status = PathBuf::from(format!("/sys/block/nbd{index}/pid"));
    refuse_if(
        Path::new("/sys/block").exists() && !status.exists(),
        format_args!("{attempt}: it is not attached"),
    )?;
    // Held until the end, so that nothing mounts it meanwhile.
    let claimed = (!force).then(|| -> Result<File> {
        let open = || File::options().read(true).custom_flags(libc::O_EXCL).open(&path);
        let device = with_retries(open).advise(&attempt, "unmount it first, or use --force")?;
        device.sync_all().advise(format_args!("{attempt}: its flush failed"), "use --force")?;
        Ok(device)
    });
    let claimed = claimed.transpose()?.or_else(|| File::open(&path).ok());
    kernel.disconnect(index).context(&attempt)?;
    if claimed.is_some() {
        kernel.forbid_reconnecting(index);
    }
    drop(claimed);
    if !force {
        let _ = with_retries(|| {
            if status.exists() { Err(io::ErrorKind::ResourceBusy.into()) } else { Ok(()) }
        });
    }
    Ok(())
}

/// Takes `/dev/nbd3`, a link to it, `nbd3` or `3`.
fn index_of(device: &Path) -> Result<u32> {
    let resolved = device.canonicalize().ok().filter(|path| path.starts_with("/dev"));
    let text = resolved.as_deref().unwrap_or(device).to_string_lossy();
    let number = text.strip_prefix("/dev/nbd").or(text.strip_prefix("nbd")).unwrap_or(&text);
    number.parse().map_err(|_| {
        Error::new(format!("{} is not an NBD device; write it like /dev/nbd0", device.display()))
    })
}
