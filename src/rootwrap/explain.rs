//! `unladen rootwrap explain`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::{Map, Value, json};
use unladen_rootwrap::audit::{self, BAD_CONFIGURATION, Explanation, NO_EXECUTABLE, UNAUTHORIZED};
use unladen_rootwrap::{Policy, Verdict};

use crate::messages::{self, inert};
use crate::output::{Output, refuse_clashes, takes_stdout};

#[derive(Args)]
pub struct Options {
    /// The service's rootwrap.conf
    conf: PathBuf,

    /// Write the verdict as JSON; - is standard output, in place of the text
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// The command, as the service would send it
    #[arg(required = true, trailing_var_arg = true, value_name = "WORD")]
    words: Vec<OsString>,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    refuse_clashes([("CONF", Some(&*options.conf)), ("--json", options.json.as_deref())])?;
    let output = options.json.as_deref().map(Output::reserve).transpose()?;
    let Ok(policy) = Policy::load(&options.conf).map_err(messages::error) else {
        return Ok(BAD_CONFIGURATION.into());
    };
    let explanation = audit::explain(&policy, &options.words);
    output.map(|output| output.write_json(&document(&explanation))).transpose()?;
    if !takes_stdout(options.json.as_deref()) {
        messages::print(
            lines(&explanation).iter().map(|line| inert(line) + "\n").collect::<String>(),
        )?;
    }
    Ok(ExitCode::from(match explanation.verdict {
        Verdict::Allow(_) => 0,
        Verdict::NoExecutable { .. } => NO_EXECUTABLE,
        Verdict::Deny => UNAUTHORIZED,
    }))
}

fn document(Explanation { verdict, place, nearest, notes }: &Explanation) -> Value {
    let (verdict, filter, allowed) = match verdict {
        Verdict::Allow(allowed) => ("allow", Some(allowed.filter()), Some(allowed)),
        Verdict::NoExecutable { filter, .. } => ("no-executable", Some(&**filter), None),
        Verdict::Deny => ("deny", None, None),
    };
    let text = |word: &OsString| word.to_string_lossy().into_owned();
    let variable = |(name, value): &(OsString, OsString)| (text(name), text(value).into());
    json!({
        "schema": 1,
        "verdict": verdict,
        "filter": filter,
        "place": place,
        "argv": allowed.map(|allowed| allowed.argv().iter().map(text).collect::<Vec<_>>()),
        "user": allowed.map(|allowed| allowed.user()),
        "environment": allowed.map(|allowed| allowed.environment().iter().map(variable).collect::<Map<_, _>>()),
        "nearest": nearest,
        "notes": notes,
    })
}

fn lines(Explanation { verdict, place, nearest, notes }: &Explanation) -> Vec<String> {
    let place = place.as_deref().unwrap_or_default();
    let mut lines = match verdict {
        Verdict::Allow(allowed) => {
            let variables = allowed
                .environment()
                .iter()
                .map(|(name, value)| format!("{}={} ", name.display(), quoted(value)));
            let command = allowed.argv().iter().map(quoted).collect::<Vec<_>>().join(" ");
            vec![
                format!("allow: filter {} ({place})", allowed.filter()),
                format!(
                    "  would run as {}: {}{command}",
                    allowed.user(),
                    variables.collect::<String>()
                ),
            ]
        }
        Verdict::NoExecutable { filter, executable, .. } => vec![
            format!("no-executable: filter {filter} ({place})"),
            format!(
                "  it accepts the command, but {executable} is not installed, or not in exec_dirs"
            ),
        ],
        Verdict::Deny if nearest.is_empty() => vec!["deny: no filter is for this program".into()],
        Verdict::Deny => vec!["deny: no filter accepts the command; these come nearest".into()],
    };
    lines.extend(
        nearest.iter().map(|near| format!("  {} ({}): {}", near.filter, near.place, near.reason)),
    );
    lines.extend(notes.iter().map(|note| format!("  note: {note}")));
    lines
}

fn quoted(word: &OsString) -> String {
    unladen_weigh::shell::line([word.as_encoded_bytes()])
}
