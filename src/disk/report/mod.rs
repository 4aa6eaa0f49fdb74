//! `unladen disk report`.

mod page;
mod plots;
mod terminal;
mod wording;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use unladen_requests::{Grouping, Report, analyse};

use crate::output::{Output, is_same_file, refuse_clashes, takes_stdout};

#[derive(Args)]
pub struct Options {
    /// The request log; - is standard input
    log: PathBuf,

    /// Write the report as JSON; - is standard output, in place of the text
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write one page with plots; - is standard output, in place of the text
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Which connections of an nbdkit log share a disk: those of one export name, none as with
    /// tmpdisk, or all. unladen's own log says
    #[arg(long, value_name = "RULE", default_value = "name")]
    disks: Disks,
}

#[derive(Clone, Copy, ValueEnum)]
enum Disks {
    Name,
    Connection,
    One,
}

pub fn main(options: Options) -> anyhow::Result<ExitCode> {
    let paths = [("--json", options.json.as_deref()), ("--html", options.html.as_deref())];
    refuse_clashes(paths)?;
    let (name, log) = match options.log == Path::new("-") {
        true => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (options.log.display().to_string(), File::open(&options.log)),
    };
    let log = log.with_context(|| format!("cannot read {name}"))?;
    for (flag, path) in paths {
        if path.is_some_and(|path| is_same_file(path, &log) && path.is_file()) {
            bail!("{flag} would overwrite the log; give it a file of its own");
        }
    }
    // Not emptied yet, since the log and an output may have been swapped.
    let [json, html] = paths.map(|(_, path)| path.map(Output::check).transpose());
    let json = json?;
    let html = html?;
    let report = read(log, options.disks).with_context(|| format!("cannot report on {name}"))?;
    if !paths.into_iter().any(|(_, path)| takes_stdout(path)) {
        crate::messages::print(terminal::render(&report))?;
    }
    // An export's name is the key to its disk.
    let json = json.map(|output| output.private()?.write_json(&report));
    let html = html.map(|output| output.private()?.write(|out| page::write(out, &name, &report)));
    json.transpose().and(html.transpose()).map(|_| ExitCode::SUCCESS)
}

fn read(log: File, disks: Disks) -> anyhow::Result<Report> {
    let grouping = match disks {
        Disks::Name => Grouping::Name,
        Disks::Connection => Grouping::Connection,
        Disks::One => Grouping::One,
    };
    let (bar, template) = match log.metadata().ok().filter(|metadata| metadata.is_file()) {
        Some(file) => {
            (ProgressBar::new(file.len()), "{wide_bar} {bytes}/{total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    let report = analyse(BufReader::with_capacity(256 << 10, bar.wrap_read(log)), grouping);
    bar.finish_and_clear();
    Ok(report?)
}
