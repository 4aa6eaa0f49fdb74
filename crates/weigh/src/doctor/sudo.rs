//! What sudo takes to start, and how much of that is its listing of the network interfaces.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use unladen_host::{Context, Error};
use unladen_sys::network::count_interfaces;

use super::Outcome;
use crate::compare::statistics::median;
use crate::costs::interface_dump::{self, SUDO_REMEDY};
use crate::finding::Finding;
use crate::probe::{repeat, silent, time, within};
use crate::units::{number, seconds};

/// sudo's own time varies by more than this from one run to the next.
const NEGLIGIBLE_SECONDS: f64 = 0.001;

#[derive(Serialize, Deserialize)]
struct Measured {
    start_seconds: f64,
    dump_seconds: f64,
    interfaces: u64,
    dumps: bool,
}

pub(super) fn check() -> Result<Outcome, Error> {
    const ATTEMPT: &str = "cannot time sudo";
    let measured = within(1.0, ATTEMPT, || match measure() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        measured => measured.map(Some).context(ATTEMPT),
    })?;
    Ok(measured.map_or_else(|| Outcome::fine("sudo is not installed"), judge))
}

fn measure() -> io::Result<Measured> {
    // This lists the interfaces like any other call, but asks for no password and logs nothing.
    let start = || {
        let status = silent("sudo").arg("-V").status()?;
        status
            .success()
            .then_some(())
            .ok_or_else(|| io::Error::other(format!("sudo -V failed ({status})")))
    };
    let mut settings = Vec::new();
    let _ = std::fs::File::open("/etc/sudo.conf")
        .and_then(|file| file.take(1 << 20).read_to_end(&mut settings));
    Ok(Measured {
        start_seconds: median(&repeat(15, 0.3, || time(start))?),
        dump_seconds: median(&repeat(15, 0.1, || time(count_interfaces))?),
        interfaces: count_interfaces()?,
        dumps: probes_interfaces(&String::from_utf8_lossy(&settings)),
    })
}

fn probes_interfaces(settings: &str) -> bool {
    let setting = |line: &str| {
        let line = line.split('#').next()?.to_ascii_lowercase();
        match *Vec::from_iter(line.split_whitespace()) {
            ["set", "probe_interfaces", value] => {
                Some(!["false", "no", "off", "0"].contains(&value))
            }
            _ => None,
        }
    };
    settings.lines().rev().find_map(setting).unwrap_or(true)
}

fn judge(Measured { start_seconds, dump_seconds, interfaces, dumps }: Measured) -> Outcome {
    let dump = format!(
        "listing the network interfaces ({} here) takes {}",
        number(interfaces),
        seconds(dump_seconds)
    );
    let (is, otherwise, other_seconds) = match dumps {
        true => ("with", "without", (start_seconds - dump_seconds).max(0.0)),
        false => ("without", "with", start_seconds + dump_seconds),
    };
    let start = format!(
        "sudo starts in {} {is} that listing, and so would in about {} {otherwise} it",
        seconds(start_seconds),
        seconds(other_seconds)
    );
    let finding = Finding {
        program: Some("sudo".into()),
        ..Finding::new(
            interface_dump::KIND,
            format!("{dump} at each start"),
            SUDO_REMEDY.0,
            SUDO_REMEDY.1,
        )
        .once(dump_seconds)
    };
    let findings = Vec::from_iter((dumps && dump_seconds >= NEGLIGIBLE_SECONDS).then_some(finding));
    Outcome { facts: vec![dump, start], findings, ..Outcome::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_that_is_no_comment_decides() {
        assert!(probes_interfaces("#Set probe_interfaces false\n"));
        assert!(!probes_interfaces("\r\n set\tProbe_Interfaces  FALSE # slow\r\n"));
        assert!(probes_interfaces("Set probe_interfaces no\nSet probe_interfaces true"));
    }
}
