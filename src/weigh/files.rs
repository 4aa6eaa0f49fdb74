//! The files that a weighing is written to.

use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use unladen_weigh::Weighing;

use super::{markdown, page, perfetto};
use crate::messages::notice;
use crate::output::{Output, is_step_summary, refuse_clashes};

#[derive(Args)]
#[command(next_help_heading = "Output options (- is standard output)")]
pub struct FileOptions {
    /// Save the plan, for run --plan
    #[arg(long, value_name = "FILE")]
    write_plan: Option<PathBuf>,

    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write a summary in Markdown; $GITHUB_STEP_SUMMARY is added to
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write one page that shows where the time went
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Plan,
    Json,
    Markdown,
    Page,
    Trace,
}

pub struct Files(Vec<(Format, Output)>);

impl FileOptions {
    /// Fails before the job starts if a file could not be written after it.
    ///
    /// With `is_private` only their owner can read them.
    pub fn reserve(self, is_private: bool) -> anyhow::Result<Files> {
        let options = [
            ("--write-plan", Format::Plan, self.write_plan),
            ("--json", Format::Json, self.json),
            ("--markdown", Format::Markdown, self.markdown),
            ("--html", Format::Page, self.html),
            ("--trace", Format::Trace, self.trace),
        ];
        refuse_clashes(options.iter().map(|(flag, _, path)| (*flag, path.as_deref())))?;
        let mut outputs = Vec::new();
        for (_, format, path) in options {
            let Some(path) = path else { continue };
            let is_shared = format == Format::Markdown && is_step_summary(&path);
            let open = if is_shared { Output::summary } else { Output::check };
            if is_shared && is_private {
                bail!(
                    "$GITHUB_STEP_SUMMARY is published, so it cannot have --command-lines; leave one out"
                );
            }
            let output = open(&path)?;
            outputs.push((
                format,
                if is_private && format != Format::Plan { output.private()? } else { output },
            ));
        }
        let clear = |(format, output): (_, Output)| match format {
            // Until there is a new plan, the old one is still good.
            Format::Plan => Ok((format, output)),
            _ => Ok((format, output.cleared()?)),
        };
        outputs.into_iter().map(clear).collect::<anyhow::Result<_>>().map(Files)
    }
}

impl Files {
    pub fn need_timeline(&self) -> bool {
        self.0.iter().any(|(format, _)| matches!(format, Format::Page | Format::Trace))
    }

    /// A file that fails does not cost the others.
    pub fn write(self, weighing: &Weighing) -> Vec<anyhow::Error> {
        let write = |(format, output): (Format, Output)| match format {
            Format::Plan if weighing.has_failed() && output.would_replace() => {
                notice("the job failed, so the earlier plan stays; remove it to get this run's");
                Ok(())
            }
            Format::Plan => {
                let text = weighing.plan.to_toml()?;
                output.write(|out| out.write_all(text.as_bytes()))
            }
            Format::Json => output.write_json(weighing),
            Format::Markdown => output.write(|out| markdown::write(out, weighing)),
            Format::Page => output.write(|out| page::write(out, weighing)),
            Format::Trace => output.write(|out| perfetto::write(out, weighing)),
        };
        self.0.into_iter().filter_map(|file| write(file).err()).collect()
    }
}
