//! The server's side of the fixed newstyle handshake.

use crate::claim::Claim;
use crate::export::{Export, Exports};
use crate::limits::{LARGEST_PAYLOAD, Violation};
use crate::options::{ContextQuery, InfoRequest, Rejection, Replies, export_name};
use crate::request::{Session, Style};
use crate::wire::{ALLOCATION, ALLOCATION_ID, Fields, answer, client_flag, magic, option};

/// What a server says first: fixed newstyle, and no padding if the client wants none.
pub const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\0\x03";

/// A longer payload is passed over in pieces of this size.
const LARGEST_OPTION: usize = 16 << 10;

/// Whether a client may, or must, ask for TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tls {
    /// It is refused.
    #[default]
    Off,
    /// The client chooses.
    Offered,
    /// Nothing else is answered before it.
    Required,
}

/// What a server is willing to agree to.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// See [`Tls`].
    pub tls: Tls,
    /// Structured replies, and with them extended headers and block status.
    pub offers_structure: bool,
    /// Block status, where there are structured replies.
    pub offers_status: bool,
}

/// What the server does next, once it has sent the replies.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Reads the next [wanted](Handshake::wanted) bytes.
    Continue,
    /// Starts TLS, and then continues within it.
    StartTls,
    /// Ends the connection.
    Close,
    /// Serves requests.
    Transmit(Session),
}

#[derive(Clone, Copy)]
enum Awaited {
    ClientFlags,
    OptionHeader,
    Payload { option: u32, length: usize },
    Excess { option: u32, left: usize },
}

/// One connection's negotiation.
pub struct Handshake {
    policy: Policy,
    awaited: Awaited,
    client_flags: u32,
    is_encrypted: bool,
    style: Style,
    /// The export for which block status was selected.
    status_for: Option<String>,
    claim: Option<Claim>,
}

impl Handshake {
    /// The state just after the [`GREETING`].
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            awaited: Awaited::ClientFlags,
            client_flags: 0,
            is_encrypted: false,
            style: Style::Simple,
            status_for: None,
            claim: None,
        }
    }

    /// How many bytes to feed next. Reading no more than this keeps what a client sent in the clear
    /// from being taken for part of a TLS session.
    pub fn wanted(&self) -> usize {
        match self.awaited {
            Awaited::ClientFlags => 4,
            Awaited::OptionHeader => 16,
            Awaited::Payload { length, .. } => length,
            Awaited::Excess { left, .. } => left.min(LARGEST_OPTION),
        }
    }

    /// Takes exactly the [wanted](Self::wanted) bytes, and adds any replies to `out`.
    pub fn feed(
        &mut self,
        input: &[u8],
        exports: &mut dyn Exports,
        out: &mut Vec<u8>,
    ) -> Result<Step, Violation> {
        assert_eq!(input.len(), self.wanted());
        let (option, payload) = match self.awaited {
            Awaited::Payload { option, .. } => (option, Some(input)),
            Awaited::Excess { option, left } if left == input.len() => (option, None),
            Awaited::Excess { option, left } => {
                return self.awaits(Awaited::Excess { option, left: left - input.len() });
            }
            Awaited::ClientFlags => {
                let known = client_flag::FIXED_NEWSTYLE | client_flag::NO_ZEROES;
                let flags = Fields(input).u32().filter(|flags| flags & !known == 0);
                self.client_flags = flags.ok_or(Violation("it does not speak NBD"))?;
                return self.awaits(Awaited::OptionHeader);
            }
            Awaited::OptionHeader => return self.awaits(self.option_header(input)?),
        };
        self.awaited = Awaited::OptionHeader;
        let mut replies = Replies { option, out };
        self.answer(payload, exports, &mut replies).or_else(|rejection| {
            // That option has no way to fail but to hang up.
            if option == option::EXPORT_NAME {
                return Ok(Step::Close);
            }
            replies.reject(&rejection);
            Ok(Step::Continue)
        })
    }

    fn awaits(&mut self, awaited: Awaited) -> Result<Step, Violation> {
        self.awaited = awaited;
        Ok(Step::Continue)
    }

    fn option_header(&self, input: &[u8]) -> Result<Awaited, Violation> {
        let mut fields = Fields(input);
        let (Some(magic::OPTION), Some(option), Some(length)) =
            (fields.u64(), fields.u32(), fields.u32())
        else {
            return Err(Violation("an option lacks its magic number"));
        };
        if self.client_flags & client_flag::FIXED_NEWSTYLE == 0 && option != option::EXPORT_NAME {
            return Err(Violation("it sent options without agreeing to fixed newstyle"));
        }
        match length as usize {
            length @ ..=LARGEST_OPTION => Ok(Awaited::Payload { option, length }),
            left if left as u64 <= LARGEST_PAYLOAD && option != option::EXPORT_NAME => {
                Ok(Awaited::Excess { option, left })
            }
            _ => Err(Violation("an option is far too long")),
        }
    }

    /// `payload` is `None` if it was too long to keep.
    fn answer(
        &mut self,
        payload: Option<&[u8]>,
        exports: &mut dyn Exports,
        replies: &mut Replies<'_>,
    ) -> Result<Step, Rejection> {
        let whole = || payload.ok_or_else(|| Rejection::new(answer::TOO_BIG, "it is too long"));
        let empty = || match payload {
            Some([]) => Ok(()),
            _ => Err(Rejection::invalid("this option takes no data")),
        };
        let mut step = Step::Continue;
        match replies.option {
            option::ABORT => step = Step::Close,
            option::STARTTLS => step = empty().and_then(|()| self.start_tls())?,
            _ if self.policy.tls == Tls::Required && !self.is_encrypted => {
                if matches!(replies.option, option::EXPORT_NAME | option::INFO | option::GO) {
                    exports.note_lack_of_tls();
                }
                return Err(Rejection::new(answer::TLS_REQUIRED, "this server requires TLS"));
            }
            option::EXPORT_NAME => return self.open_by_name(whole()?, exports, replies.out),
            option::LIST => {
                empty()?;
                for name in exports.public_names()? {
                    let length = (name.len() as u32).to_be_bytes();
                    replies.push(answer::SERVER, &[&length, name.as_bytes()]);
                }
            }
            option::INFO => {
                let enquiry = InfoRequest::parse(whole()?)?;
                enquiry.answer(&exports.describe(enquiry.name)?, self.style, replies);
            }
            option::GO => {
                let enquiry = InfoRequest::parse(whole()?)?;
                let export = exports.open(enquiry.name, self.claim)?;
                enquiry.answer(&export, self.style, replies);
                step = self.transmit(enquiry.name, &export);
            }
            option::STRUCTURED_REPLY if self.policy.offers_structure => {
                empty().and_then(|()| self.adopt(Style::Structured))?
            }
            option::EXTENDED_HEADERS if self.policy.offers_structure => {
                empty().and_then(|()| self.adopt(Style::Extended))?
            }
            option::CLAIM => {
                let claim = Claim::parse(whole()?);
                self.claim = Some(claim.ok_or_else(|| Rejection::invalid("that is no claim"))?);
            }
            option::LIST_META_CONTEXT if self.policy.offers_status => {
                if ContextQuery::parse(whole()?)?.lists_allocation {
                    replies.push(answer::META_CONTEXT, &[&[0; 4], ALLOCATION]);
                }
            }
            option::SET_META_CONTEXT if self.policy.offers_status => {
                // Even one that fails undoes the last.
                self.status_for = None;
                self.select_contexts(whole()?, replies)?;
            }
            _ => return Err(Rejection::new(answer::UNSUPPORTED, "this option is not supported")),
        }
        replies.acknowledge();
        Ok(step)
    }

    fn start_tls(&mut self) -> Result<Step, Rejection> {
        if self.policy.tls == Tls::Off {
            return Err(Rejection::new(answer::POLICY, "this server was started without TLS"));
        } else if self.is_encrypted {
            return Err(Rejection::invalid("TLS has been started already"));
        }
        // Anyone on the way could have chosen what was agreed in the clear.
        (self.style, self.status_for, self.claim) = (Style::Simple, None, None);
        self.is_encrypted = true;
        Ok(Step::StartTls)
    }

    fn adopt(&mut self, style: Style) -> Result<(), Rejection> {
        if self.style == Style::Extended && style == Style::Structured {
            let message = "extended headers have been agreed already";
            return Err(Rejection::new(answer::EXTENDED_HEADERS_REQUIRED, message));
        }
        self.style = style;
        Ok(())
    }

    fn select_contexts(&mut self, payload: &[u8], to: &mut Replies<'_>) -> Result<(), Rejection> {
        if self.style == Style::Simple {
            return Err(Rejection::invalid("block status needs structured replies"));
        }
        let query = ContextQuery::parse(payload)?;
        if query.selects_allocation {
            self.status_for = Some(query.name.into());
            to.push(answer::META_CONTEXT, &[&ALLOCATION_ID.to_be_bytes(), ALLOCATION]);
        }
        Ok(())
    }

    fn open_by_name(
        &self,
        payload: &[u8],
        exports: &mut dyn Exports,
        out: &mut Vec<u8>,
    ) -> Result<Step, Rejection> {
        if self.style == Style::Extended {
            return Err(Rejection::invalid("extended headers need GO"));
        }
        let name = export_name(payload)?;
        let export = exports.open(name, self.claim)?;
        out.extend(export.size.to_be_bytes());
        out.extend(export.flags(self.style).to_be_bytes());
        if self.client_flags & client_flag::NO_ZEROES == 0 {
            out.extend([0; 124]);
        }
        Ok(self.transmit(name, &export))
    }

    fn transmit(&self, name: &str, export: &Export) -> Step {
        Step::Transmit(Session {
            style: self.style,
            size: export.size,
            is_read_only: export.is_read_only,
            offers_fua: export.offers_fua,
            offers_status: self.status_for.as_deref() == Some(name),
        })
    }
}
