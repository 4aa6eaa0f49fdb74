//! `--env-fd`: taking over an environment that sudo would have thinned out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail};
use unladen_sys::{descriptors, process};

/// More than Linux passes to any program.
const MOST_BYTES: u64 = 8 << 20;

pub const HELP: &str = "Read the job's whole environment from this descriptor, as env -0 prints it, for use through sudo";

/// Reads descriptor `number` to its end, closes it, and makes that this process's environment.
pub fn replace_from(number: i32) -> anyhow::Result<()> {
    let attempt = || format!("cannot read the environment from --env-fd {number}");
    let source = descriptors::adopt(number).with_context(|| {
        format!("--env-fd {number} is not open; redirect one above 2, as in 9<file")
    })?;
    let mut bytes = Vec::new();
    File::from(source).take(MOST_BYTES + 1).read_to_end(&mut bytes).with_context(attempt)?;
    process::set_environment(&parse(&bytes).with_context(attempt)?).with_context(attempt)
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<(&OsStr, &OsStr)>> {
    if bytes.len() as u64 > MOST_BYTES {
        bail!("it is over 8 MiB");
    }
    let entries = bytes.split_inclusive(|&byte| byte == 0).enumerate();
    entries
        .map(|(index, entry)| {
            let equals = entry.iter().position(|&byte| byte == b'=');
            match (equals, entry.strip_suffix(b"\0")) {
                (Some(at @ 1..), Some(entry)) => {
                    Ok((OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..])))
                }
                // The entry itself may be a secret.
                _ => bail!("entry {} is not NAME=VALUE and a NUL; write it with env -0", index + 1),
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_hold_anything_but_nul() {
        let variables = parse(b"A=b=\n\xff\0my-name=\0").unwrap();
        assert_eq!(
            variables,
            [("A".as_ref(), OsStr::from_bytes(b"b=\n\xff")), ("my-name".as_ref(), "".as_ref())]
        );
        assert_eq!(parse(b"").unwrap(), []);
    }

    #[test]
    fn lines_and_nameless_entries_are_refused() {
        for text in [&b"A=b\nC=d\n"[..], b"=b\0", b"A\0", b"A=b\0\0"] {
            assert!(parse(text).unwrap_err().to_string().contains("env -0"), "{text:?}");
        }
    }
}
