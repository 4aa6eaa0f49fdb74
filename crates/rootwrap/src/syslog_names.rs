//! The facilities and levels that `rootwrap.conf` may name.

pub const OWN_FACILITY: u8 = 5;
const FACILITIES: &str = "kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp \
    security console solaris-cron local0 local1 local2 local3 local4 local5 local6 local7";

pub fn facility(name: &str) -> Option<u8> {
    let constant = |known: &str| format!("LOG_{}", known.replace("aris-", "").to_uppercase());
    let number = FACILITIES.split(' ').position(|known| name == known || name == constant(known));
    number.map(|number| number as u8)
}

/// Numbered as in syslog(3).
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Critical = 2,
    Error = 3,
    Warning = 4,
    Info = 6,
}

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_uppercase() {
            "CRITICAL" | "FATAL" => Some(Self::Critical),
            "ERROR" => Some(Self::Error),
            "WARNING" | "WARN" => Some(Self::Warning),
            "INFO" | "DEBUG" | "NOTSET" => Some(Self::Info),
            _ => None,
        }
    }
}
