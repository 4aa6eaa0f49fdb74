//! Compiling rules to classic BPF, and installing the result.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{c_ulong, seccomp_data, sock_filter};

use super::calls::{ABIS, Call};
use crate::check;

/// What happens to a call that matches a rule. No action refuses a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The kernel carries it out.
    Allow,
    /// It returns 0 and does nothing.
    Succeed,
    /// It waits for the [`Listener`](super::Listener).
    Notify,
}

/// A call, conditions on its arguments, and an action.
#[derive(Clone, Debug)]
pub struct Rule {
    call: Call,
    tests: Vec<Test>,
    action: Action,
}

/// Passes if the word at `offset`, under `mask`, is `value`; or with `equal` unset, if it is not.
#[derive(Clone, Copy, Debug)]
struct Test {
    offset: usize,
    mask: u32,
    value: u32,
    equal: bool,
}

impl Rule {
    /// A rule for every use of `call`.
    pub fn new(call: Call, action: Action) -> Self {
        Self { call, tests: Vec::new(), action }
    }

    /// Only if the `int` argument at `index` is `value`.
    pub fn if_int(self, index: usize, value: u32) -> Self {
        self.if_bits(index, u32::MAX, value)
    }

    /// Only if the `int` argument at `index` is negative.
    pub fn if_negative(self, index: usize) -> Self {
        self.if_bits(index, 1 << 31, 1 << 31)
    }

    /// Only if the bits of `mask` in the `int` argument at `index` are `value`.
    pub fn if_bits(self, index: usize, mask: u32, value: u32) -> Self {
        self.test(index * 8, mask, value, true)
    }

    /// The opposite of [`if_bits`](Self::if_bits).
    pub fn unless_bits(self, index: usize, mask: u32, value: u32) -> Self {
        self.test(index * 8, mask, value, false)
    }

    /// Only if the 64-bit argument at `index` does not fit in 32.
    pub fn if_wide(self, index: usize) -> Self {
        self.test(index * 8 + 4, u32::MAX, 0, false)
    }

    /// Only if all 64 bits of the argument at `index` are `value`.
    pub fn if_long(self, index: usize, value: u64) -> Self {
        self.if_int(index, value as u32).test(index * 8 + 4, u32::MAX, (value >> 32) as u32, true)
    }

    fn test(mut self, offset: usize, mask: u32, value: u32, equal: bool) -> Self {
        let offset = offset_of!(seccomp_data, args) + offset;
        self.tests.push(Test { offset, mask, value, equal });
        self
    }

    fn compile(&self, number: u32) -> Vec<sock_filter> {
        // The number comes first, so that the kernel can cache "allow" for every other call.
        let offset = offset_of!(seccomp_data, nr);
        let is_call = Test { offset, mask: u32::MAX, value: number, equal: true };
        let mut backwards = vec![finish(self.action)];
        for test in self.tests.iter().rev().chain([&is_call]) {
            let rest_of_rule = backwards.len() as u8;
            let (if_equal, if_not) = if test.equal { (0, rest_of_rule) } else { (rest_of_rule, 0) };
            backwards.push(instruction(BPF_JMP | BPF_JEQ, test.value, if_equal, if_not));
            if test.mask != u32::MAX {
                backwards.push(instruction(BPF_ALU | BPF_AND, test.mask, 0, 0));
            }
            backwards.push(load(test.offset));
        }
        backwards.reverse();
        backwards
    }
}

/// A compiled filter. The first matching rule decides, and a call that matches none is allowed.
pub struct Filter {
    program: Vec<sock_filter>,
    notifies: bool,
}

impl Filter {
    /// Compiles `rules` for every ABI of this machine.
    pub fn new(rules: &[Rule]) -> Self {
        let mut program = Vec::new();
        for abi in &ABIS {
            let mut block = Vec::new();
            for rule in rules {
                for (_, number) in abi.numbers.iter().filter(|(call, _)| *call == rule.call) {
                    block.extend(rule.compile(*number));
                }
            }
            block.push(finish(Action::Allow));
            program.push(load(offset_of!(seccomp_data, arch)));
            program.push(instruction(BPF_JMP | BPF_JEQ, abi.architecture, 1, 0));
            program.push(instruction(BPF_JMP | BPF_JA, block.len() as u32, 0, 0));
            program.append(&mut block);
        }
        program.push(finish(Action::Allow));
        Self { program, notifies: rules.iter().any(|rule| rule.action == Action::Notify) }
    }

    /// Puts this thread and all that it starts under the filter, for good.
    ///
    /// Returns the descriptor for a [`Listener`](super::Listener) if any rule notifies.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        // Without SPEC_ALLOW, kernels before 5.16 slow a filtered task with Spectre mitigations.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        if !self.notifies {
            return self.install_with(flags).map(|_| None);
        }
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // From 5.19, signals can be kept from interrupting a call that the listener has taken.
        let listener = match self.install_with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => self.install_with(flags),
            outcome => outcome,
        }?;
        // SAFETY: with NEW_LISTENER the call returns a new descriptor that nothing else owns.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) }))
    }

    fn install_with(&self, flags: c_ulong) -> io::Result<RawFd> {
        let len = u16::try_from(self.program.len()).map_err(io::Error::other)?;
        let program = libc::sock_fprog { len, filter: self.program.as_ptr().cast_mut() };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads the program, whose length is the vector's.
        Ok(check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })? as RawFd)
    }
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

fn finish(action: Action) -> sock_filter {
    let verdict = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        // An error number of zero.
        Action::Succeed => libc::SECCOMP_RET_ERRNO,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    instruction(BPF_RET, verdict, 0, 0)
}
