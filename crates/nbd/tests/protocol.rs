//! The rules of the protocol, with its numbers written out as its specification gives them.

mod conversation;

use conversation::{Negotiated, SIZE, converse, negotiate};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use unladen_nbd::{Errno, Extent, Session, Step, Style, Tls};

const ERROR: u32 = 1 << 31;
const FLAGS: [u8; 4] = [0, 0, 0, 3];

fn option(number: u32, payload: &[u8]) -> Vec<u8> {
    [b"IHAVEOPT", &number.to_be_bytes()[..], &counted(payload)].concat()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn go(name: &str) -> Vec<u8> {
    option(7, &[&counted(name.as_bytes())[..], &[0, 0]].concat())
}

fn contexts(number: u32, name: &str, query: &str) -> Vec<u8> {
    option(
        number,
        &[counted(name.as_bytes()), vec![0, 0, 0, 1], counted(query.as_bytes())].concat(),
    )
}

fn talk(tls: Tls, options: &[Vec<u8>]) -> Negotiated {
    negotiate(tls, &mut &[&FLAGS[..], &options.concat()].concat()[..])
}

fn kinds(tls: Tls, options: &[Vec<u8>]) -> Vec<u32> {
    talk(tls, options).replies.iter().map(|(kind, _)| *kind).collect()
}

fn session(tls: Tls, options: &[Vec<u8>]) -> Session {
    match talk(tls, options).end {
        Ok(Step::Transmit(session)) => session,
        end => panic!("{end:?}"),
    }
}

fn request(style: Style, flags: u16, command: u16, offset: u64, length: u64) -> Vec<u8> {
    let (magic, skipped) = if style == Style::Extended { (0x21e41c71, 0) } else { (0x25609513, 4) };
    let start =
        [u32::to_be_bytes(magic), (u32::from(flags) << 16 | u32::from(command)).to_be_bytes()];
    [start.as_flattened(), b"a cookie", &offset.to_be_bytes(), &length.to_be_bytes()[skipped..]]
        .concat()
}

fn verdict(session: Session, flags: u16, command: u16, offset: u64, length: u64) -> Option<Errno> {
    let bytes = request(session.style(), flags, command, offset, length);
    session.check(&session.parse(&bytes).unwrap().unwrap()).err().map(|fault| fault.errno)
}

#[test]
fn an_unknown_or_long_option_is_consumed_and_refused() {
    let long = vec![b'x'; 100_000];
    let options =
        [option(99, b"abc"), option(99, &long), option(7, &long), option(3, b"x"), go("")];
    assert_eq!(kinds(Tls::Off, &options), [ERROR + 1, ERROR + 1, ERROR + 9, ERROR + 3, 3, 1]);
}

#[test]
fn what_cannot_be_followed_ends_the_connection() {
    let endless = [&FLAGS[..], b"IHAVEOPT\0\0\0\x07\xff\xff\xff\xff"].concat();
    let not_fixed = [vec![0; 4], go("")].concat();
    for input in
        [&[0, 0, 0, 7][..], b"GET / HTTP/1.1", b"\0\0\0\x01IHAVEOPS12345678", &endless, &not_fixed]
    {
        assert!(negotiate(Tls::Off, &mut { input }).end.is_err(), "{input:?}");
    }
    let plain = session(Tls::Off, &[go("")]);
    let extended = session(Tls::Off, &[option(11, b""), go("")]);
    assert!(plain.parse(&request(Style::Extended, 0, 0, 0, 1)).is_err());
    assert!(plain.parse(&request(Style::Simple, 0, 1, 0, (64 << 20) + 1)).is_err());
    assert!(extended.parse(&request(Style::Extended, 32, 7, 0, 1 << 40)).is_err());
}

#[test]
fn export_name_pads_unless_told_not_to_and_can_only_fail_by_closing() {
    for (flags, length) in [(0, 134), (1, 134), (3, 10)] {
        let replies =
            negotiate(Tls::Off, &mut &[vec![0, 0, 0, flags], option(1, b"a")].concat()[..]).replies;
        assert_eq!(replies[0].1.len(), length);
    }
    for name in [&b"missing"[..], b"\xff", b"a\0b"] {
        assert_eq!(
            talk(Tls::Off, &[option(1, name)]),
            Negotiated { replies: vec![], end: Ok(Step::Close) }
        );
    }
}

#[test]
fn go_tells_what_is_asked_and_offers_df_only_with_structure() {
    let export =
        |flags: u16| (3, [&[0, 0], &SIZE.to_be_bytes()[..], &flags.to_be_bytes()].concat());
    assert_eq!(talk(Tls::Off, &[go("")]).replies, [export(0x0d6d), (1, vec![])]);
    assert_eq!(talk(Tls::Off, &[option(8, b""), go("")]).replies[1], export(0x0ded));
    assert_eq!(talk(Tls::Off, &[go("fixed")]).replies[0], export(0x050f));
    let asked = talk(Tls::Off, &[option(6, b"\0\0\0\x01n\0\x04\0\x03\0\x02\0\x01\x12\x34")]);
    let told: Vec<_> = asked.replies[1..].iter().map(|(_, payload)| &payload[..]).collect();
    assert_eq!(
        told,
        [&b"\0\x01n"[..], b"\0\x02a disk", b"\0\x03\0\0\0\x01\0\0\x10\0\x02\0\0\0", b""]
    );
    assert_eq!(asked.end, Ok(Step::Continue));
    let bad = [
        go("missing"),
        go(&"n".repeat(4097)),
        option(7, b"\0\0\0\x09n\0\0"),
        option(7, b"\0\0\0\0\0\x01"),
    ];
    assert_eq!(kinds(Tls::Off, &bad), [ERROR + 6, ERROR + 9, ERROR + 3, ERROR + 3]);
}

#[test]
fn list_shows_only_the_default_and_abort_is_acknowledged() {
    let replies = vec![(2, vec![0; 4]), (1, vec![]), (1, vec![])];
    assert_eq!(
        talk(Tls::Off, &[option(3, b""), option(2, b"x")]),
        Negotiated { replies, end: Ok(Step::Close) }
    );
}

#[test]
fn tls_is_refused_required_or_started_once_and_forgets_what_came_before() {
    let start = option(5, b"");
    assert_eq!(kinds(Tls::Off, &[option(5, b"")]), [ERROR + 2]);
    let options = [option(3, b""), option(99, b""), go(""), start.clone(), start.clone(), go("")];
    assert_eq!(
        kinds(Tls::Required, &options),
        [ERROR + 5, ERROR + 5, ERROR + 5, 1, ERROR + 3, 3, 1]
    );
    let before = [option(11, b""), contexts(10, "", "base:allocation"), start];
    assert_eq!(session(Tls::Offered, &[before.concat(), go("")]).style(), Style::Simple);
    let again = session(Tls::Offered, &[before.concat(), option(8, b""), go("")]);
    assert_eq!(verdict(again, 0, 7, 0, 1), Some(Errno::Invalid));
}

#[test]
fn block_status_needs_its_context_selected_last_and_for_the_same_name() {
    let structure = option(8, b"");
    let selected = contexts(10, "a", "base:allocation");
    assert_eq!(kinds(Tls::Off, &[contexts(10, "a", "base:allocation")]), [ERROR + 3]);
    let wildcards = [structure.clone(), contexts(9, "a", "base:"), contexts(10, "a", "base:")];
    assert_eq!(kinds(Tls::Off, &wildcards), [1, 4, 1, 1]);
    for (rest, expected) in [
        (go("a"), None),
        (go("b"), Some(Errno::Invalid)),
        ([option(10, b"bad"), go("a")].concat(), Some(Errno::Invalid)),
    ] {
        let session = session(Tls::Off, &[structure.clone(), selected.clone(), rest]);
        assert_eq!(verdict(session, 8, 7, 0, 1), expected);
    }
}

#[test]
fn each_bad_request_has_its_own_error() {
    use Errno::*;
    let plain = session(Tls::Off, &[go("")]);
    for (command, past_the_end) in
        [(0, Invalid), (1, NoSpace), (4, Invalid), (5, Invalid), (6, NoSpace)]
    {
        assert_eq!(verdict(plain, 1, command, SIZE - 1, 1), None);
        assert_eq!(verdict(plain, 0, command, SIZE - 1, 2), Some(past_the_end));
        assert_eq!(verdict(plain, 0, command, u64::MAX, 2), Some(past_the_end));
        assert_eq!(verdict(plain, 0, command, 0, 0), Some(Invalid));
        for flag in [4, 8, 32, 1 << 15] {
            assert_eq!(verdict(plain, flag, command, 0, 1), Some(Invalid));
        }
        let on_read_only = verdict(session(Tls::Off, &[go("fixed")]), 0, command, 0, 1);
        assert_eq!(on_read_only, [1, 4, 6].contains(&command).then_some(NotPermitted));
    }
    assert_eq!([verdict(plain, 1, 3, 0, 0), verdict(plain, 0, 3, 0, 1)], [None, Some(Invalid)]);
    assert_eq!(verdict(plain, 0, 99, 0, 1), Some(Invalid));
    assert_eq!(
        [verdict(plain, 0, 0, 0, 64 << 20), verdict(plain, 0, 0, 0, 65 << 20)],
        [None, Some(Invalid)]
    );
    assert_eq!(verdict(plain, 2 | 16, 6, 0, u32::MAX.into()), None);
}

#[test]
fn extended_headers_carry_long_lengths_and_cannot_be_taken_back() {
    let options = [option(11, b""), option(8, b""), contexts(10, "", "base:allocation"), go("")];
    assert_eq!(kinds(Tls::Off, &options), [1, ERROR + 10, 4, 1, 3, 1]);
    let session = session(Tls::Off, &options);
    assert_eq!([verdict(session, 0, 4, 0, SIZE), verdict(session, 32, 1, 0, 5)], [None, None]);
    assert_eq!(verdict(session, 32, 7, 0, 8), Some(Errno::Invalid));
    let as_qemu_writes = session.parse(&request(Style::Extended, 0, 1, 0, 5)).unwrap().unwrap();
    assert_eq!((as_qemu_writes.payload, session.check(&as_qemu_writes)), (5, Ok(())));
    let request = session.parse(&request(Style::Extended, 0, 7, 5, 1 << 36)).unwrap().unwrap();
    let reply =
        session.status(&request, &[Extent { length: 1 << 36, is_hole: false, is_zero: true }]);
    let words =
        [0x6e8a_278c_0001_0006, u64::from_be_bytes(*b"a cookie"), 5, 24, 1 << 32 | 1, 1 << 36, 2];
    assert_eq!(reply, words.map(u64::to_be_bytes).as_flattened());
}

fn any_option() -> impl Strategy<Value = Vec<u8>> {
    let name = || select(&["", "a", "fixed", "missing"][..]);
    prop_oneof![
        (3..13u32).prop_map(|number| option(number, b"")),
        (3..13u32, vec(0..4u8, 0..16)).prop_map(|(number, payload)| option(number, &payload)),
        (9..11u32, name()).prop_map(|(number, name)| contexts(number, name, "base:allocation")),
        name().prop_map(go),
    ]
}

fn any_request(style: Style) -> impl Strategy<Value = Vec<u8>> {
    let edge = || select(&[0, 1, 512, 64 << 20, u32::MAX as u64, SIZE - 1, SIZE, u64::MAX][..]);
    let command = select(&[0, 3, 4, 5, 6, 7, 8][..]);
    (select(&[0, 0, 1, 2, 4, 8, 16, 64][..]), command, edge(), edge()).prop_map(
        move |(flags, command, offset, length)| request(style, flags, command, offset, length),
    )
}

fn any_conversation() -> impl Strategy<Value = (Vec<u8>, usize)> {
    select(&[(Style::Simple, 3), (Style::Structured, 8), (Style::Extended, 11)][..]).prop_flat_map(
        |(style, number)| {
            let opening =
                [FLAGS.into(), option(number, b""), contexts(10, "", "base:allocation"), go("")]
                    .concat();
            vec(any_request(style), 0..20)
                .prop_map(move |all| ([opening.clone(), all.concat()].concat(), all.len()))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn options_in_any_order_get_whole_replies(
        tls in select(&[Tls::Off, Tls::Offered, Tls::Required][..]),
        options in vec(any_option(), 0..12),
    ) {
        let talked = talk(tls, &options);
        let finals = talked.replies.iter().filter(|(kind, _)| *kind == 1 || *kind > ERROR).count();
        prop_assert!(matches!(talked.end, Ok(Step::Transmit(_))) || finals == options.len());
    }

    #[test]
    fn every_request_gets_one_reply((bytes, count) in any_conversation()) {
        prop_assert_eq!(converse(Tls::Off, &bytes), count);
    }

    #[test]
    fn damage_breaks_no_rule((mut bytes, _) in any_conversation(), damage in vec(any::<(Index, u8)>(), 1..4)) {
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        converse(Tls::Off, &bytes);
    }
}
