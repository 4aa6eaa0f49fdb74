//! `--short-sweeps`: telling a sweeper a small open-files limit, and leaving the real one alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use unladen_host::program;
use unladen_sys::seccomp::{Answer, Call, Trapped};

use crate::inspector::{Inspector, Memory};
use crate::limits::{Limits, SMALLEST_TOLD};

pub(super) struct Sweeps {
    /// Each sweeper's name, with the soft and hard limits that it has been told.
    told: HashMap<String, BTreeSet<(u64, u64)>>,
    /// How often each has heard a smaller limit.
    pub shortened: BTreeMap<String, u64>,
}

impl Sweeps {
    pub fn new(names: &[String]) -> Self {
        let told = names.iter().map(|name| (name.clone(), BTreeSet::new())).collect();
        Self { told, shortened: BTreeMap::new() }
    }

    pub fn answer(&mut self, trapped: &Trapped, inspector: &Inspector) -> io::Result<Answer> {
        let Some(name) = self.sweeper(trapped.thread, inspector)? else {
            return Ok(Answer::Proceed);
        };
        let history = self.told.entry(name.clone()).or_default();
        let procfs = inspector.procfs();
        let thread = trapped.thread;
        let real = procfs.open_files_limits(thread).map(|(soft, hard)| Limits { soft, hard })?;
        let table_size = procfs.status(thread)?.numbers("FDSize").next().unwrap_or(u64::MAX);
        let told = shortened(real, table_size);
        let request = Request::of(trapped);
        let memory = inspector.memory(trapped)?;

        if let Some(address) = request.new {
            let written = request.read(&memory, address)?;
            let meant = as_meant(written, real, history);
            if meant == written {
                return Ok(Answer::Proceed);
            }
            // From here on the call must not proceed as it is, or the small limit would be real.
            let limits = Rlimit { current: Some(meant.soft), maximum: Some(meant.hard) };
            let set = || Ok(prlimit(Some(thread), Resource::Nofile, limits)?);
            if meant != real && inspector.with_access(thread, set).is_err() {
                // A process can set its own limits where we cannot, so it gets the true ones to set.
                let is_corrected = request.write(&memory, address, meant).is_ok();
                return Ok(if is_corrected { Answer::Proceed } else { Answer::Return(0) });
            }
        } else if told == real || request.old.is_none() {
            return Ok(Answer::Proceed);
        }
        if let Some(address) = request.old {
            if request.write(&memory, address, told).is_err() {
                let is_set = request.new.is_some();
                return Ok(if is_set { Answer::Fail(libc::EFAULT) } else { Answer::Proceed });
            }
            history.insert((told.soft, told.hard));
            *self.shortened.entry(name).or_default() += 1;
        }
        Ok(Answer::Return(0))
    }

    fn sweeper(&self, thread: Pid, inspector: &Inspector) -> io::Result<Option<String>> {
        let procfs = inspector.procfs();
        let executable = inspector.with_access(thread, || procfs.link(&format!("{thread}/exe")))?;
        let listed =
            |name: &[u8]| Some(self.told.get_key_value(str::from_utf8(name).ok()?)?.0.clone());
        // Each file of /proc costs, and rpm asks once for every scriptlet.
        if let Some(name) = listed(program::executable_name(&executable)) {
            return Ok(Some(name));
        }
        let command_line = procfs.read(&format!("{thread}/cmdline"), 4096)?;
        let task_name = procfs.read(&format!("{thread}/comm"), 16)?;
        Ok(program::other_names(&command_line, &task_name).find_map(listed))
    }
}

/// What a sweeper hears: enough to cover its descriptor table, and so every open descriptor.
///
/// Where the real limits differ, so do these, so that [`as_meant`] can tell them apart.
fn shortened(real: Limits, table_size: u64) -> Limits {
    let enough = table_size.max(SMALLEST_TOLD);
    let soft = real.soft.min(enough);
    let hard = real.hard.min(enough.max(soft + u64::from(real.soft < real.hard)));
    Limits { soft, hard }
}

/// Puts the real limits in place of any shortened ones that a program passes back to the kernel.
fn as_meant(written: Limits, real: Limits, history: &BTreeSet<(u64, u64)>) -> Limits {
    let told_as_hard = |limit| history.iter().any(|&(_, hard)| hard == limit);
    let told_as_soft = |limit| history.iter().any(|&(soft, _)| soft == limit);
    if !told_as_hard(written.hard) {
        return written;
    }
    let soft = match written.soft {
        soft if soft == written.hard => real.hard,
        soft if told_as_soft(soft) => real.soft,
        own_choice => own_choice,
    };
    Limits { soft, hard: real.hard }
}

/// The addresses of a call's `struct rlimit` arguments, and the size of each of their two fields.
struct Request {
    new: Option<u64>,
    old: Option<u64>,
    field_bytes: usize,
}

impl Request {
    fn of(trapped: &Trapped) -> Self {
        let pointer = |index: usize| Some(trapped.arguments[index]).filter(|&address| address != 0);
        let field_bytes = trapped.width.bytes() as usize;
        match trapped.call {
            Call::Getrlimit => Self { new: None, old: pointer(1), field_bytes },
            Call::Setrlimit => Self { new: pointer(1), old: None, field_bytes },
            _ => Self { new: pointer(2), old: pointer(3), field_bytes: 8 },
        }
    }

    fn read(&self, memory: &Memory<'_>, address: u64) -> io::Result<Limits> {
        let mut bytes = vec![0; 2 * self.field_bytes];
        memory.read(address, &mut bytes)?;
        let number = |field: &[u8]| field.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let (soft, hard) = bytes.split_at(self.field_bytes);
        Ok(Limits { soft: number(soft), hard: number(hard) })
    }

    fn write(&self, memory: &Memory<'_>, address: u64, limits: Limits) -> io::Result<()> {
        let soft = limits.soft.to_le_bytes();
        let hard = limits.hard.to_le_bytes();
        memory.write(address, &[&soft[..self.field_bytes], &hard[..self.field_bytes]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn limits(soft: u64, hard: u64) -> Limits {
        Limits { soft, hard }
    }

    #[test]
    fn the_answer_covers_the_table_and_never_exceeds_the_truth() {
        assert_eq!(shortened(limits(1 << 30, 1 << 30), 64), limits(1024, 1024));
        assert_eq!(shortened(limits(8192, 524_288), 64), limits(1024, 1025));
        assert_eq!(shortened(limits(8192, 524_288), 4096), limits(4096, 4097));
        assert_eq!(shortened(limits(256, 512), 64), limits(256, 512));
        // A descriptor may be open above a soft limit that was lowered later.
        assert_eq!(shortened(limits(1024, 524_288), 16_384), limits(1024, 16_384));
    }

    #[test]
    fn an_answer_passed_back_means_the_real_limit() {
        let real = limits(8192, 524_288);
        let history = BTreeSet::from([(1024, 1025)]);
        let meant = |soft, hard| as_meant(limits(soft, hard), real, &history);
        assert_eq!(meant(1024, 1025), real);
        assert_eq!(meant(1025, 1025), limits(524_288, 524_288));
        assert_eq!(meant(100, 1025), limits(100, 524_288));
        assert_eq!(meant(4096, 1025), limits(4096, 524_288));
        assert_eq!(meant(1024, 1024), limits(1024, 1024));
    }
}
