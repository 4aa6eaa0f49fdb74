//! Plays any bytes to a server's protocol, and asserts what must hold whatever they are. The
//! property tests and the fuzzer share it.

use unladen_nbd::{
    Claim, Command, Export, Exports, Extent, Handshake, LARGEST_PAYLOAD, Policy, Refusal, Session,
    Step, Style, Tls, Violation,
};

pub const SIZE: u64 = 1 << 40;

/// Has every name but `missing`. The one called `fixed` is read-only.
pub struct AnyName;

impl Exports for AnyName {
    fn describe(&mut self, name: &str) -> Result<Export, Refusal> {
        assert!(name.len() <= 4096 && !name.contains('\0'));
        match name {
            "missing" => Err(Refusal::Unavailable("é".repeat(3000))),
            _ => Ok(Export {
                size: SIZE,
                is_read_only: name == "fixed",
                is_shared: true,
                offers_fua: true,
                preferred_block: 4096,
                description: "a disk".into(),
            }),
        }
    }

    fn open(&mut self, name: &str, _: Option<Claim>) -> Result<Export, Refusal> {
        self.describe(name)
    }
}

#[derive(Debug, PartialEq)]
pub struct Negotiated {
    /// Each reply's type and payload. That to `EXPORT_NAME` has type 0.
    pub replies: Vec<(u32, Vec<u8>)>,
    /// `Continue` if the input ran out.
    pub end: Result<Step, Violation>,
}

/// Leaves in `input` what follows the handshake.
pub fn negotiate(tls: Tls, input: &mut &[u8]) -> Negotiated {
    let mut handshake = Handshake::new(Policy { tls, offers_structure: true, offers_status: true });
    let mut replies = Vec::new();
    let mut is_encrypted = false;
    while let Some(bytes) = input.split_off(..handshake.wanted()) {
        assert!(bytes.len() <= 16 << 10);
        let mut out = Vec::new();
        let step = handshake.feed(bytes, &mut AnyName, &mut out);
        replies.extend(split_replies(&out));
        match step {
            Ok(Step::Continue) => {}
            Ok(Step::StartTls) => {
                assert!(tls != Tls::Off && !std::mem::replace(&mut is_encrypted, true))
            }
            end => {
                assert!(
                    is_encrypted || tls != Tls::Required || !matches!(end, Ok(Step::Transmit(_)))
                );
                return Negotiated { replies, end };
            }
        }
    }
    Negotiated { replies, end: Ok(Step::Continue) }
}

fn split_replies(mut out: &[u8]) -> Vec<(u32, Vec<u8>)> {
    if out.starts_with(&SIZE.to_be_bytes()) {
        return vec![(0, out.into())];
    }
    let mut replies = Vec::new();
    while !out.is_empty() {
        let header = out.split_off(..20).unwrap();
        assert_eq!(number(&header[..8]), 0x3e889045565a9);
        let kind = number(&header[12..16]) as u32;
        let length = number(&header[16..]) as usize;
        let payload = out.split_off(..length).unwrap();
        if kind >> 31 == 1 {
            assert!(str::from_utf8(payload).unwrap().len() <= 4096);
        }
        replies.push((kind, payload.into()));
    }
    replies
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Gives the number of requests that were read.
pub fn converse(tls: Tls, mut input: &[u8]) -> usize {
    let Ok(Step::Transmit(session)) = negotiate(tls, &mut input).end else { return 0 };
    let mut count = 0;
    while let Ok(Some(request)) = session.parse(input) {
        count += 1;
        assert!(request.payload <= LARGEST_PAYLOAD);
        let cookie = &input[8..16];
        let reply = match (session.check(&request), request.command) {
            (Err(fault), _) => session.failure(&request, &fault),
            (Ok(()), Command::Disconnect) => break,
            (Ok(()), Command::Flush) => session.done(&request).to_vec(),
            (Ok(()), command) => {
                assert!(request.length > 0 && request.offset + request.length <= SIZE);
                assert_eq!(
                    request.payload,
                    if command == Command::Write { request.length } else { 0 }
                );
                let extent = Extent { length: request.length, is_hole: true, is_zero: true };
                match command {
                    Command::Status { .. } => session.status(&request, &[extent]),
                    Command::Read { may_fragment: true } => {
                        assert!(request.length <= LARGEST_PAYLOAD);
                        session
                            .hole(&request, request.offset, request.length as usize, true)
                            .to_vec()
                    }
                    _ => session.done(&request).to_vec(),
                }
            }
        };
        check_reply(session, request.command, &reply, cookie);
        input = input.get(session.request_size() + request.payload as usize..).unwrap_or_default();
    }
    count
}

fn check_reply(session: Session, command: Command, reply: &[u8], cookie: &[u8]) {
    assert_eq!(&reply[8..16], cookie);
    let has_data = matches!(command, Command::Read { .. } | Command::Status { .. });
    let (magic, length) = match session.style() {
        Style::Simple => (0x67446698, 16),
        Style::Structured if reply.len() == 16 && !has_data => (0x67446698, 16),
        Style::Structured => (0x668e33ef, 20 + number(&reply[16..20])),
        Style::Extended => (0x6e8a278c, 32 + number(&reply[24..32])),
    };
    assert_eq!((number(&reply[..4]), reply.len() as u64), (magic, length));
}
