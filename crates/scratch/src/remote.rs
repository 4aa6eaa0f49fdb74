//! A store on a storage server's disk.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::renameat;
use unladen_attach::ScratchDisk;
use unladen_host::{Context, Error, Result, size};

use crate::image;
use crate::option::Scratch;
use unladen_tree as tree;

pub(crate) struct Remote {
    pub disk: ScratchDisk,
    pub bytes: u64,
    pub filesystem: &'static str,
}

impl Remote {
    pub fn create(
        scratch: &Scratch,
        servers: &[String],
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let attempt = format!("cannot get a disk for the scratch at {}", scratch.path.display());
        let mut said = Vec::new();
        let disk = ScratchDisk::attach(servers, &mut said);
        // With no disk there is no later time to say why the other servers were passed over.
        let disk = disk.map_err(|last| [said.as_slice(), &[last.to_string()]].concat().join("; "));
        let disk = disk.context(&attempt)?;
        notices.append(&mut said);
        let mut remote = Self { disk, bytes: 0, filesystem: "ext4" };
        remote.prepare(scratch.size).inspect_err(|_| remote.disk.release()).context(attempt)?;
        Ok(remote)
    }

    fn prepare(&mut self, wanted: Option<u64>) -> Result<()> {
        let device = File::options().read(true).write(true).open(&self.disk.device().path);
        let device = device.context("cannot open it")?;
        let mut start = vec![0; 128 << 10];
        device.read_exact_at(&mut start, 0).context("cannot read it")?;
        let whole =
            rustix::fs::seek(&device, rustix::fs::SeekFrom::End(0)).context("cannot measure it")?;
        self.bytes = wanted.unwrap_or(whole);
        let server = &self.disk.device().server;
        let shown = size::show(whole);
        let found = filesystem_at(&start);
        if self.bytes > whole || (self.bytes < whole && found.is_some()) {
            let way_out = "leave out size=, which can only shrink a disk that is not formatted yet";
            return Err(Error::new(format_args!("{server} gives {shown}")).way_out(way_out));
        }
        if self.bytes < image::SMALLEST {
            return Err(Error::new("size= is too small").way_out("give it at least 1M"));
        }
        match found {
            Some(filesystem) => self.filesystem = filesystem,
            None if start.iter().all(|&byte| byte == 0) => image::format(&device, Some(self.bytes))
                .map_err(|failure| self.disk.check().err().unwrap_or(failure))?,
            None => {
                return Err(Error::new(format_args!(
                    "the disks of {server} hold neither ext4 nor XFS"
                ))
                .way_out("give that server another --mkfs or --base, or none"));
            }
        }
        Ok(())
    }

    /// Without `discard` the server would keep the blocks of every file that the job deletes.
    pub fn mount_options(&self) -> String {
        match self.filesystem {
            // Copies of one base image have one UUID.
            "xfs" => "nouuid,discard".into(),
            _ => format!("{},errors=remount-ro,discard", image::MOUNT_OPTIONS),
        }
    }
}

fn filesystem_at(start: &[u8]) -> Option<&'static str> {
    let is_ext4 = start[1080..].starts_with(&[0x53, 0xef]);
    [("xfs", start.starts_with(b"XFSB")), ("ext4", is_ext4)]
        .into_iter()
        .find(|(_, is)| *is)
        .map(|(name, _)| name)
}

/// Moves the files that a server's base image came with into a directory of their own.
pub(crate) fn set_prepared_files_aside(root: &OwnedFd) -> io::Result<Option<OwnedFd>> {
    let mut names = tree::entries(root)?;
    names.retain(|name| name != "lost+found");
    if names.is_empty() {
        return Ok(None);
    }
    let aside = tree::make_directory(root, tree::unique_name(".unladen-base"))?;
    names.iter().try_for_each(|name| renameat(root, name, &aside, name))?;
    Ok(Some(aside))
}
