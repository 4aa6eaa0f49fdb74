//! Reading a saved report, of this release or an earlier one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use unladen_host::{Context, Error, refuse_if};

use crate::time::{Cores, TimeShare};

const MOST_BYTES: u64 = 16 << 20;
/// Thirty years, so that no sum overflows.
const MOST_SECONDS: f64 = 1e9;

/// What is needed of a report. Other keys are passed over.
#[derive(Clone, Debug, Deserialize)]
pub struct Saved {
    pub(super) seconds: f64,
    pub(super) findings: Vec<SavedFinding>,
    /// The first release did not divide the time.
    pub(super) time: Option<Vec<TimeShare>>,
    pub(super) cores: Option<Cores>,
    #[serde(default)]
    exit: Exit,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct SavedFinding {
    pub kind: String,
    pub program: Option<String>,
    pub count: Option<u64>,
    pub seconds: Option<f64>,
    pub likely_saving_seconds: Option<f64>,
    pub remedy: Option<String>,
    #[serde(default)]
    pub advice: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Exit {
    code: Option<i32>,
    signal: Option<i32>,
}

#[derive(Deserialize)]
struct Version {
    schema: u64,
}

impl Saved {
    /// The error names the file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let attempt = format!("cannot read {}", path.display());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .context(&attempt)?;
        Self::parse(&bytes).context(attempt)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.exit.signal.is_some() || self.exit.code.is_some_and(|code| code != 0)
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        const WRONG: &str = "it is not a report of unladen weigh --json";
        refuse_if(bytes.len() as u64 > MOST_BYTES, "it is over 16 MiB, which no report is")?;
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        refuse_if(text.trim().is_empty(), "it is empty, as when a job never started")?;
        let Version { schema } = serde_json::from_str(&text).context(WRONG)?;
        refuse_if(
            schema != 1,
            format_args!("it has schema {schema}, which needs a newer unladen"),
        )?;
        let saved: Self = serde_json::from_str(&text).context(WRONG)?;
        let of_findings = saved
            .findings
            .iter()
            .flat_map(|one| [one.seconds, one.likely_saving_seconds])
            .flatten();
        let mut times = of_findings
            .chain(saved.time.iter().flatten().map(|share| share.seconds))
            .chain([saved.seconds]);
        refuse_if(
            times.any(|time| !(-1e-3..MOST_SECONDS).contains(&time)),
            "it has an impossible time",
        )?;
        Ok(saved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str =
        r#"{"schema": 1, "seconds": 2.5, "findings": [{"kind": "flush", "count": 3}]}"#;

    #[test]
    fn a_report_reads_however_it_was_saved() {
        let wide = format!("\u{feff}{REPORT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [format!("\u{feff}{REPORT}\r\n\r\n").into_bytes(), wide] {
            assert_eq!(Saved::parse(&bytes).unwrap().findings[0].count, Some(3));
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (text, cause) in [
            (String::new(), "empty"),
            (REPORT.replace(": 1,", ": 2,"), "newer unladen"),
            (REPORT.replace("2.5", "-4"), "impossible time"),
            (REPORT.replace("findings", "other"), "not a report"),
            ("[".repeat(100_000), "not a report"),
        ] {
            assert!(
                Saved::parse(text.as_bytes()).unwrap_err().to_string().contains(cause),
                "{cause}"
            );
        }
    }

    #[test]
    fn a_damaged_report_is_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let is_read = |_: &u32| {
            let mut bytes = Vec::from(REPORT);
            bytes[random.usize(..REPORT.len())] = random.u8(..);
            Saved::parse(&bytes).is_ok()
        };
        assert!((1..5000).contains(&(0..5000).filter(is_read).count()));
    }
}
