//! The numbers of the system calls that can be filtered, in each ABI that this machine runs.

/// A system call, whatever its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Fsync,
    Fdatasync,
    Sync,
    Syncfs,
    SyncFileRange,
    /// ARM's variant, with the flags as the second argument.
    SyncFileRange2,
    Msync,
    Fallocate,
    Mount,
    Umount,
    Seccomp,
    Getrlimit,
    Setrlimit,
    Prlimit,
    Ptrace,
}

/// The size of a program's registers, pointers and `long`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// i386 or 32-bit ARM.
    Bits32,
    /// x86-64 or AArch64.
    Bits64,
}

impl Width {
    /// The size of a pointer.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Bits32 => 4,
            Self::Bits64 => 8,
        }
    }

    /// Drops the bits that a program of this width does not have.
    pub fn narrow(self, register: u64) -> u64 {
        register & (u64::MAX >> (64 - 8 * self.bytes()))
    }
}

impl Call {
    /// Its numbers, for programs of either width.
    pub fn numbers(self) -> impl Iterator<Item = u32> {
        let all = ABIS.iter().flat_map(|abi| abi.numbers);
        all.filter(move |(call, _)| *call == self).map(|(_, number)| *number)
    }

    /// The call that a program of this width makes with this number.
    pub fn of(width: Width, number: u32) -> Option<Self> {
        let abi = ABIS.iter().find(|abi| abi.width == width)?;
        identify(abi.architecture, number).map(|(call, _)| call)
    }
}

pub(crate) struct Abi {
    /// The `AUDIT_ARCH_*` value that the kernel reports.
    pub architecture: u32,
    pub width: Width,
    pub numbers: &'static [(Call, u32)],
}

const NATIVE: &[(Call, u32)] = &[
    (Call::Fsync, libc::SYS_fsync as u32),
    (Call::Fdatasync, libc::SYS_fdatasync as u32),
    (Call::Sync, libc::SYS_sync as u32),
    (Call::Syncfs, libc::SYS_syncfs as u32),
    (Call::SyncFileRange, linux_raw_sys::general::__NR_sync_file_range),
    (Call::Msync, libc::SYS_msync as u32),
    (Call::Fallocate, libc::SYS_fallocate as u32),
    (Call::Mount, libc::SYS_mount as u32),
    (Call::Umount, libc::SYS_umount2 as u32),
    (Call::Seccomp, libc::SYS_seccomp as u32),
    (Call::Getrlimit, linux_raw_sys::general::__NR_getrlimit),
    (Call::Setrlimit, linux_raw_sys::general::__NR_setrlimit),
    (Call::Prlimit, libc::SYS_prlimit64 as u32),
    (Call::Ptrace, libc::SYS_ptrace as u32),
];

#[cfg(target_arch = "x86_64")]
pub(crate) static ABIS: [Abi; 2] = [
    Abi { architecture: 0xc000_003e, width: Width::Bits64, numbers: NATIVE },
    Abi {
        architecture: 0x4000_0003,
        width: Width::Bits32,
        numbers: &[
            (Call::Fsync, 118),
            (Call::Fdatasync, 148),
            (Call::Sync, 36),
            (Call::Syncfs, 344),
            (Call::SyncFileRange, 314),
            (Call::Msync, 144),
            (Call::Mount, 21),
            (Call::Umount, 22),
            (Call::Umount, 52),
            (Call::Seccomp, 354),
            (Call::Getrlimit, 76),
            (Call::Getrlimit, 191),
            (Call::Setrlimit, 75),
            (Call::Prlimit, 340),
            (Call::Ptrace, 26),
        ],
    },
];

#[cfg(target_arch = "aarch64")]
pub(crate) static ABIS: [Abi; 2] = [
    Abi { architecture: 0xc000_00b7, width: Width::Bits64, numbers: NATIVE },
    Abi {
        architecture: 0x4000_0028,
        width: Width::Bits32,
        numbers: &[
            (Call::Fsync, 118),
            (Call::Fdatasync, 148),
            (Call::Sync, 36),
            (Call::Syncfs, 373),
            (Call::SyncFileRange2, 341),
            (Call::Msync, 144),
            (Call::Mount, 21),
            (Call::Umount, 52),
            (Call::Seccomp, 383),
            (Call::Getrlimit, 191),
            (Call::Setrlimit, 75),
            (Call::Prlimit, 369),
            (Call::Ptrace, 26),
        ],
    },
];

pub(crate) fn identify(architecture: u32, number: u32) -> Option<(Call, Width)> {
    let abi = ABIS.iter().find(|abi| abi.architecture == architecture)?;
    let &(call, _) = abi.numbers.iter().find(|(_, known)| *known == number)?;
    Some((call, abi.width))
}
