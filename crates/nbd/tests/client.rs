//! The client's side of the handshake, against the server's and against noise.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unladen_nbd::client::{Answer, Denial, Offer, Question, greet};
use unladen_nbd::{Claim, Export, Exports, GREETING, Handshake, Policy, Refusal, Tls};

/// Describes each disk by what it was asked.
struct Echo;

impl Exports for Echo {
    fn describe(&mut self, name: &str) -> Result<Export, Refusal> {
        self.open(name, None)
    }

    fn open(&mut self, name: &str, claim: Option<Claim>) -> Result<Export, Refusal> {
        Ok(Export {
            size: 1 << 40,
            is_read_only: false,
            is_shared: true,
            offers_fua: true,
            preferred_block: 4096,
            description: format!("{name} {claim:?}"),
        })
    }
}

fn ask(tls: Tls, questions: &[Question<'_>]) -> Result<Offer, Denial> {
    let mut sent = greet(GREETING).unwrap().to_vec();
    sent.extend(questions.iter().flat_map(|question| question.to_bytes()));
    let mut server = Handshake::new(Policy { tls, offers_structure: true, offers_status: true });
    let mut sent = &sent[..];
    let mut replies = Vec::new();
    let mut offer = Offer::default();
    while !sent.is_empty() {
        server.feed(sent.split_off(..server.wanted()).unwrap(), &mut Echo, &mut replies).unwrap();
    }
    let mut replies = &replies[..];
    while let Some(header) = replies.split_off(..20) {
        let answer = Answer::parse(header.try_into().unwrap()).unwrap();
        let payload = replies.split_off(..answer.length).unwrap();
        match answer.is_final() {
            true => answer.verdict(payload)?,
            false => offer.learn(answer, payload).unwrap(),
        }
    }
    Ok(offer)
}

#[test]
fn a_server_that_will_not_do_is_known_for_what_it_is() {
    assert_eq!(ask(Tls::Required, &[Question::Go("")]), Err(Denial::TlsRequired));
    let oldstyle = greet(b"NBDMAGIC\0\0\x42\x02\x81\x86\x12\x53\0\0").unwrap_err();
    assert!(oldstyle.to_string().contains("old handshake"));
    assert!(greet(b"SSH-2.0-OpenSSH_9.").unwrap_err().to_string().contains("not speak NBD"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_name_and_a_claim_arrive_whole(name in "\\PC{0,40}", client: u128, generation: u64, is_last: bool) {
        let claim = Claim { client, generation, is_last };
        let offer = ask(Tls::Off, &[Question::Claim(claim), Question::Go(&name)]).unwrap();
        prop_assert_eq!((offer.size, offer.is_shared(), offer.is_read_only()), (1 << 40, true, false));
        prop_assert_eq!(offer.description, format!("{name} {:?}", Some(claim)));
    }

    #[test]
    fn no_reply_makes_the_client_panic_or_wait_for_much(code in 0..5u32, length: u32, shift in 0..32, kind in 0..5u8, rest: Vec<u8>) {
        let header = [0x0003_e889, 0x0455_65a9, 7, code, length >> shift].map(u32::to_be_bytes);
        if let Ok(answer) = Answer::parse(header.as_flattened().try_into().unwrap()) {
            prop_assert!(answer.length <= 16 << 10);
            let _ = Offer::default().learn(answer, &[&[0, kind], &rest[..]].concat());
        }
    }
}
