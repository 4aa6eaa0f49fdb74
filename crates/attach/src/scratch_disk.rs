//! A fresh disk for one job, from one of several servers.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use unladen_endpoint::Uri;
use unladen_endpoint::secrets::{self, digest};
use unladen_host::{Context, Error, Result, refuse_if};
use unladen_nbd::identity::Kind;

use crate::device::{Device, node, with_retries};
use crate::dial::Dialler;
use crate::helper::{Event, Helper, Line};
use crate::kernel::Kernel;
use crate::neighbour;
use crate::supervisor::{Connected, Options, Supervisor};

const MOST_SERVERS: usize = 256;
/// How long an unmount may take, before the device is taken from under it.
const UNMOUNTS_WITHIN: Duration = Duration::from_secs(1);
const HELPER_ENDS_WITHIN: Duration = Duration::from_secs(5);

/// A device that nobody else has used. It is released when this and every copy of its
/// [descriptor](AsFd) have gone, however that happens.
pub struct ScratchDisk {
    device: Device,
    open: Option<File>,
    helper: Helper,
    notices: Vec<String>,
    state: State,
}

enum State {
    Supervised,
    Unsupervised,
    Lost(Error),
    Released,
}

impl ScratchDisk {
    /// Tries the servers in an order that is random for each disk. Needs a process with one thread.
    pub fn attach(uris: &[String], notices: &mut Vec<String>) -> Result<Self> {
        refuse_if(uris.len() > MOST_SERVERS, "a scratch can choose among at most 256 servers")?;
        let uris = uris.iter().map(|uri| uri.parse()).collect::<Result<_>>()?;
        let (helper, device) =
            Helper::start(|line| serve(uris, line), |text| notices.push(text.into()))?;
        let open = File::options().read(true).write(true).open(&device.path);
        let open = Some(open.context(format_args!("cannot open {}", device.path.display()))?);
        helper
            .events
            .get_ref()
            .set_nonblocking(true)
            .context("cannot listen to the disk's supervisor")?;
        Ok(Self { device, open, helper, notices: Vec::new(), state: State::Supervised })
    }

    /// Where the disk is.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What the supervisor has had to say, as far as [`check`](Self::check) has heard.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Fails once the disk is lost. It does not wait.
    pub fn check(&mut self) -> Result<()> {
        while let State::Supervised = self.state {
            match self.helper.next() {
                Ok(Event::Notice(text)) => self.notices.push(text),
                Ok(Event::Attached(_)) => {}
                Ok(Event::Failed(message)) => self.state = State::Lost(Error::new(message)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.notices.push(
                        "the scratch disk's supervisor was killed, so nothing will reconnect it"
                            .into(),
                    );
                    self.state = State::Unsupervised;
                }
            }
        }
        match &self.state {
            State::Lost(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Starts the release, which dropping this then waits for. Unmount the disk in between: if the
    /// link is down, that does not hang.
    pub fn release(&mut self) {
        let _ = self.helper.events.get_ref().shutdown(Shutdown::Write);
        self.state = State::Released;
    }
}

impl AsFd for ScratchDisk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.helper.events.get_ref().as_fd()
    }
}

impl Drop for ScratchDisk {
    fn drop(&mut self) {
        self.open = None;
        let line = self.helper.events.get_ref();
        if let State::Released = self.state
            && line
                .set_nonblocking(false)
                .and(line.set_read_timeout(Some(HELPER_ENDS_WITHIN)))
                .is_ok()
        {
            while self.helper.next().is_ok() {}
        }
    }
}

fn serve(uris: Vec<Uri>, line: &Line) -> Result<()> {
    let notice = |text| line.tell(&Event::Notice(text));
    let kernel = Kernel::open()?;
    let (reached, server) = choose(uris, &notice)?;
    if let Some(pid) = neighbour::in_our_memory_group(reached.connection.wire()) {
        notice(format!(
            "warning: the server (pid {pid}) is in the job's memory cgroup, where a shortage of memory can \
             deadlock or kill them both; start it in another, as a service of its own"
        ));
    }
    let mut shown = reached.connection.offer.clone();
    shown.hide_flushes();
    let mut supervisor = Supervisor::start(kernel, reached, &shown, &Options::default())?;
    let _ = std::env::set_current_dir("/");
    let outcome = hold_until_done(&mut supervisor, server, line);
    // Before the job meets its first I/O error, so that this is the reason given for its end.
    if let Err(error) = &outcome {
        line.tell(&Event::Failed(error.to_string()));
    }
    supervisor.cut_off();
    supervisor.give_back();
    Ok(())
}

fn hold_until_done(supervisor: &mut Supervisor, server: String, line: &Line) -> Result<()> {
    let path = node(supervisor.slot.index);
    // While it is open its number cannot go to another disk. The flag comes second, or udev's look
    // at the device would release it.
    let open = with_retries(|| File::open(&path)).advise(
        format_args!("cannot open {}", path.display()),
        "in a container, make /dev/nbd* available",
    )?;
    supervisor
        .kernel
        .release_on_close(&supervisor.slot)
        .context("cannot have the device released with its job")?;
    line.tell(&Event::Attached(supervisor.device(server)));
    supervisor.watch(line.hang_up(), &|text| line.tell(&Event::Notice(text)))?;
    refuse_if(
        !line.has_hung_up(),
        format_args!("{} was detached by someone else", path.display()),
    )?;
    drop(open);
    supervisor.await_release(UNMOUNTS_WITHIN);
    Ok(())
}

/// Rendezvous hashing: every server has a score for the name, and the best that works gets it.
fn choose(uris: Vec<Uri>, notice: &dyn Fn(String)) -> Result<(Connected, String)> {
    let secret = secrets::random().context("cannot name the disk")?;
    let mut failure = Error::new("the scratch names no server");
    let mut left = uris.len();
    for mut uri in ranked(uris, &secret) {
        uri.export =
            if uri.export.is_empty() { secret.clone() } else { format!("{}-{secret}", uri.export) };
        let server = uri.server();
        match uri
            .anchored()
            .and_then(Dialler::new)
            .and_then(Connected::new)
            .and_then(|reached| fresh(reached, &server))
        {
            Ok(reached) => return Ok((reached, server)),
            Err(error) => failure = error,
        }
        left -= 1;
        if left > 0 {
            notice(format!("trying another server: {failure}"));
        }
    }
    Err(failure)
}

fn ranked(mut uris: Vec<Uri>, name: &str) -> Vec<Uri> {
    uris.sort_by_cached_key(|uri| digest(format!("{} {name}", uri.server()).as_bytes()));
    uris
}

fn fresh(reached: Connected, server: &str) -> Result<Connected> {
    let kind = reached.identity.as_ref().map(|identity| identity.kind);
    let offer = &reached.connection.offer;
    refuse_if(
        !matches!(kind, Some(Kind::Temporary { .. } | Kind::Private)),
        format_args!(
            "{server} does not promise a fresh disk for each name, so this one may be someone else's and was \
             not touched; serve scratch with `unladen disk serve --temporary`"
        ),
    )?;
    refuse_if(offer.is_read_only(), format_args!("{server} is read-only; start it without -r"))?;
    refuse_if(
        offer.size < 1 << 20,
        format_args!("the disks of {server} are too small; give it --size 1M or more"),
    )?;
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_spread_evenly_and_losing_a_server_moves_only_its_own() {
        let all: Vec<Uri> = (1..=4).map(|n| format!("nbd://host{n}").parse().unwrap()).collect();
        let mut shares = [0; 4];
        for name in (0..2000).map(|number| number.to_string()) {
            let first = ranked(all.clone(), &name).remove(0);
            shares[all.iter().position(|uri| *uri == first).unwrap()] += 1;
            let without_last = ranked(all[..3].iter().rev().cloned().collect(), &name).remove(0);
            assert!(first == all[3] || first == without_last);
        }
        assert!(shares.iter().all(|share| (420..580).contains(share)), "{shares:?}");
    }
}
