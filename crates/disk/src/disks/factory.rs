//! Making a disk as the configuration describes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use unladen_endpoint::secrets;
use unladen_host::{Context, Result, refuse_if};
use unladen_quota::Quota;
use unladen_sys::signal::Inherited;

use super::disk::Disk;
use super::files::Files;
use super::format::{Formatter, copy_image};
use super::image_lock;
use super::tenants::Tenant;
use crate::budget::Budget;
use crate::config::{Storage, StoreKind};
use crate::notices::Notices;
use crate::store::{
    Base, ExistingFile, Headroom, Medium, Memory, Ram, Sparse, Store, Tiered, UnnamedFile,
};

const OTHER_DIRECTORY: &str = "choose another --dir or a smaller --size";

pub struct Factory {
    /// The server's.
    pub quota: Arc<Quota>,
    pub records: Quota,
    pub ram: Option<Arc<Ram>>,
    pub formatter: Option<Formatter>,
    files: Option<Files>,
    is_read_only: bool,
    size: u64,
    /// `None` for the memory store.
    directory: Option<PathBuf>,
    base: Option<Arc<Base>>,
    /// There is none where the operator has given a quota.
    headroom: Option<Arc<Headroom>>,
}

impl Factory {
    pub fn new(
        storage: &Storage,
        budget: Budget,
        signals: Inherited,
        notices: &Notices,
    ) -> Result<Self> {
        let base = storage.base.as_deref().map(|path| open_base(path, storage)).transpose()?;
        let base_size = base.as_ref().map_or(0, |base| base.size());
        let size = storage.size.unwrap_or(base_size);
        refuse_if(
            size < base_size,
            format_args!("--size would cut off the {base_size} bytes of --base; raise or omit it"),
        )?;
        let is_in_memory = storage.store.is_none_or(|store| store == StoreKind::Memory);
        if is_in_memory && storage.dir.is_some() && storage.mkfs.is_none() {
            notices.always("the memory store does not use --dir; --store disk and tiered do");
        }
        if !is_in_memory && UnnamedFile::cannot_free_room_in(&storage.directory()) {
            notices.always("--dir cannot punch holes, so trims will free quota but no room on it");
        }
        let default_quota = budget.default_quota.filter(|_| storage.file.is_none());
        let quota = storage.quota.or(default_quota).unwrap_or(u64::MAX);
        let quota = Arc::new(Quota::new("server", quota));
        let directory = (!is_in_memory).then(|| storage.directory());
        let headroom = directory.as_deref().filter(|_| storage.quota.is_none()).map(|directory| {
            Headroom::new(directory, quota.clone())
                .advise(cannot_make_file(size, directory), OTHER_DIRECTORY)
        });
        Ok(Self {
            headroom: headroom.transpose()?.map(Arc::new),
            quota,
            records: Quota::new("server", budget.records),
            ram: storage.ram.map(|ram| Arc::new(Ram::new(ram as usize))),
            formatter: Formatter::new(storage, size, signals),
            files: Files::of(storage),
            is_read_only: storage.readonly,
            size,
            directory,
            base,
        })
    }

    /// The most that the server may store at present, if anything bounds that.
    pub fn quota_bytes(&self) -> Option<u64> {
        let share =
            self.headroom.as_ref().and_then(|headroom| headroom.share(self.quota.used()).ok());
        Some(self.quota.limit().min(share.unwrap_or(u64::MAX))).filter(|&limit| limit < u64::MAX)
    }

    pub fn serves_file(&self) -> bool {
        self.files.is_some()
    }

    pub fn public_names(&self) -> Result<Vec<String>> {
        self.files.as_ref().map_or(Ok(vec![String::new()]), Files::names)
    }

    pub(super) fn real_name(&self, name: &str) -> Result<String> {
        self.files.as_ref().map_or(Ok(name.into()), |files| files.real_name(name))
    }

    pub(super) fn rehearse(&self) -> Result<()> {
        self.public_names()?;
        self.medium(self.size)?;
        self.formatter.as_ref().map_or(Ok(()), Formatter::make_spare)
    }

    pub(super) fn make(&self, name: &str, tenant: Option<Arc<Tenant>>) -> Result<Disk> {
        if let Some(files) = &self.files {
            return files.open(name);
        }
        let image = self.formatter.as_ref().map(Formatter::image).transpose()?;
        let size = image.as_ref().map_or(self.size, |image| image.size);
        let owner = tenant.as_ref().map_or(&*self.quota, |tenant| &tenant.quota);
        let quota = Arc::new(owner.child("disk", u64::MAX));
        let records = tenant.as_ref().map_or(&self.records, |tenant| &tenant.records);
        let records = records.child("disk", u64::MAX);
        let store =
            Sparse::new(size, self.medium(size)?, self.base.clone(), quota.clone(), records)
                .with_headroom(self.headroom.clone());
        if let Some(image) = image {
            copy_image(&image, &store).context("cannot store the formatted disk")?;
        }
        let id = secrets::random().context("cannot give the disk an identity")?;
        let store: Box<dyn Store> = Box::new(store);
        Ok(Disk {
            id,
            size,
            is_read_only: self.is_read_only,
            store,
            quota: Some(quota),
            tenant,
            made: Instant::now(),
        })
    }

    fn medium(&self, size: u64) -> Result<Box<dyn Medium>> {
        let Some(directory) = &self.directory else { return Ok(Box::new(Memory)) };
        let spill = UnnamedFile::new(directory, size)
            .advise(cannot_make_file(size, directory), OTHER_DIRECTORY)?;
        Ok(match self.ram.clone() {
            Some(ram) => Box::new(Tiered { ram, spill }),
            None => Box::new(spill),
        })
    }
}

fn cannot_make_file(size: u64, directory: &Path) -> String {
    format!("cannot make a file of {} in {}", unladen_sys::show_size(size), directory.display())
}

fn open_base(path: &Path, storage: &Storage) -> Result<Arc<Base>> {
    let attempt = format!("cannot use {} as the base", path.display());
    let image = ExistingFile::open(path, true).advise(&attempt, "name a raw disk image")?;
    refuse_if(image.size == 0, format_args!("{attempt}: it is empty"))?;
    image_lock::lock_as_base(&image.file).context(&attempt)?;
    let mut magic = [0; 4];
    refuse_if(
        !storage.takes_any_base && image.read(0, &mut magic).is_ok() && magic == *b"QFI\xfb",
        format_args!("{attempt}: it is a qcow2 image; make a raw one with qemu-img convert -O raw"),
    )?;
    Base::new(image).map(Arc::new).context(attempt)
}
