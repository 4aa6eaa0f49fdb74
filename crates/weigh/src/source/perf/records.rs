//! Reading the records of a perf ring, as perf_event_open(2) lays them out. No I/O.

use unladen_sys::seccomp::Width;

use crate::source::calls::Invocation;

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const COMM_IS_EXEC: u16 = 1 << 13;
const ABI_32_BIT: u64 = 1;

/// The tracepoints' numbers, and where their fields are, which differs between kernels.
#[derive(Clone, Copy, Debug)]
pub(in crate::source) struct Layout {
    pub call_tracepoint: u16,
    /// The call's number, which its arguments follow.
    pub call_number: usize,
    pub signal_tracepoint: u16,
    pub signal_number: usize,
    /// The handler's address, which its flags follow.
    pub signal_handler: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::source) struct Record {
    /// In nanoseconds on the monotonic clock.
    pub time: u64,
    pub process: i32,
    pub thread: i32,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::source) enum Body {
    Forked {
        parent: i32,
    },
    Executed {
        task_name: Vec<u8>,
    },
    Exited,
    /// One of the calls that are always recorded.
    Called(Invocation),
    /// One of every so many calls of any kind.
    Periodic(Invocation),
    Signalled {
        signal: i32,
        interrupts: bool,
    },
    /// The ring was full.
    Lost,
}

/// With `is_periodic`, the calls in these records are a sample of all.
pub(super) fn parse(mut bytes: &[u8], layout: &Layout, is_periodic: bool, into: &mut Vec<Record>) {
    while let Some(length) = field(bytes, 6).map(|length| usize::from(u16::from_le_bytes(length)))
        && let Some((record, rest)) = bytes.split_at_checked(length.max(8))
    {
        into.extend(parse_one(record, layout, is_periodic));
        bytes = rest;
    }
}

fn parse_one(record: &[u8], layout: &Layout, is_periodic: bool) -> Option<Record> {
    let kind = u32::from_le_bytes(field(record, 0)?);
    let is_exec = u16::from_le_bytes(field(record, 4)?) & COMM_IS_EXEC != 0;
    let process = int(record, 8)?;
    if kind == SAMPLE {
        let length = usize::try_from(int(record, 24)?).ok()?;
        let (fields, registers) = record.get(28..)?.split_at_checked(length)?;
        let width = if long(registers, 0)? == ABI_32_BIT { Width::Bits32 } else { Width::Bits64 };
        let body = parse_fields(fields, width, layout, is_periodic)?;
        return Some(Record { time: long(record, 16)?, process, thread: int(record, 12)?, body });
    }
    let (thread, body) = match kind {
        FORK => (int(record, 16)?, Body::Forked { parent: int(record, 12)? }),
        EXIT => (int(record, 16)?, Body::Exited),
        COMM if is_exec => {
            let task_name = record.get(16..)?.split(|&byte| byte == 0).next()?.into();
            (int(record, 12)?, Body::Executed { task_name })
        }
        LOST => (0, Body::Lost),
        _ => return None,
    };
    Some(Record { time: long(record, record.len() - 8)?, process, thread, body })
}

fn parse_fields(fields: &[u8], width: Width, layout: &Layout, is_periodic: bool) -> Option<Body> {
    if u16::from_le_bytes(field(fields, 0)?) == layout.signal_tracepoint {
        let has_handler = long(fields, layout.signal_handler)? > libc::SIG_IGN as u64;
        let restarts = long(fields, layout.signal_handler + 8)? & libc::SA_RESTART as u64 != 0;
        let signal = int(fields, layout.signal_number)?;
        return Some(Body::Signalled { signal, interrupts: has_handler && !restarts });
    }
    let number = long(fields, layout.call_number)? as i64;
    let mut arguments = [0; 6];
    for (argument, position) in arguments.iter_mut().zip(1..) {
        *argument = width.narrow(long(fields, layout.call_number + 8 * position)?);
    }
    let call = Invocation { number, width, arguments };
    Some(if is_periodic { Body::Periodic(call) } else { Body::Called(call) })
}

fn field<const BYTES: usize>(bytes: &[u8], offset: usize) -> Option<[u8; BYTES]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn int(bytes: &[u8], offset: usize) -> Option<i32> {
    field(bytes, offset).map(i32::from_le_bytes)
}

fn long(bytes: &[u8], offset: usize) -> Option<u64> {
    field(bytes, offset).map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout {
        call_tracepoint: 1,
        call_number: 8,
        signal_tracepoint: 2,
        signal_number: 8,
        signal_handler: 24,
    };

    fn parsed(words: &[u32]) -> Vec<Record> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut records = Vec::new();
        parse(&bytes, &LAYOUT, false, &mut records);
        records
    }

    #[test]
    fn a_fork_names_the_child_and_an_unknown_record_is_passed_over() {
        let records =
            parsed(&[99, 16 << 16, 0, 0, FORK, 48 << 16, 11, 10, 11, 10, 5, 0, 10, 10, 5, 0]);
        assert_eq!(
            records,
            [Record { time: 5, process: 11, thread: 11, body: Body::Forked { parent: 10 } }]
        );
    }

    #[test]
    fn any_bytes_are_read_or_passed_over() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = [0, LOST, COMM, EXIT, SAMPLE, 44, 16 << 16, 88 << 16 | 1 << 13, u32::MAX];
        let mut ring =
            |_| Vec::from_iter((0..random.usize(..40)).map(|_| random.choice(words).unwrap()));
        assert!((0..20_000).map(&mut ring).map(|words| parsed(&words).len()).sum::<usize>() > 0);
    }
}
