//! The spellings of `ip` and `sysctl` whose meaning is certain.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::ffi::OsStrExt;

use crate::filter::base_name;

#[derive(Debug, PartialEq)]
pub enum Operation<'a> {
    AddNamespace(&'a str),
    DeleteNamespace(&'a str),
    Network(Change<'a>),
    Sysctl { key: &'a str, value: &'a str },
}

#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    AddBridge(&'a str),
    AddVeth { name: &'a str, peer: &'a str, peer_namespace: Option<&'a str> },
    SetLink(&'a str, Settings<'a>),
    DeleteLink(&'a str),
    Address(Verb, Address<'a>),
    Route(Verb, Route<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Add,
    Replace,
    Delete,
}

#[derive(Debug, Default, PartialEq)]
pub struct Settings<'a> {
    pub is_up: Option<bool>,
    pub mtu: Option<u32>,
    pub address: Option<Vec<u8>>,
    /// `Some(None)` is `nomaster`.
    pub master: Option<Option<&'a str>>,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub struct Address<'a> {
    pub prefix: (IpAddr, u8),
    pub device: &'a str,
    pub broadcast: Option<Ipv4Addr>,
    pub is_global: bool,
}

#[derive(Debug, PartialEq)]
pub struct Route<'a> {
    pub is_ipv6: bool,
    /// `None` is `default`.
    pub destination: Option<(IpAddr, u8)>,
    pub gateway: Option<IpAddr>,
    pub device: Option<&'a str>,
    pub metric: Option<u32>,
}

/// With the program's own name first.
fn words(argv: &[OsString]) -> Option<Vec<&str>> {
    let (program, arguments) = argv.split_first()?;
    let program = str::from_utf8(base_name(program.as_bytes())).ok();
    [program].into_iter().chain(arguments.iter().map(|word| word.to_str())).collect()
}

/// The namespace and the command of `ip netns exec`.
pub fn in_namespace(argv: &[OsString]) -> Option<(&str, &[OsString])> {
    let (outer, inner @ [_, ..]) = argv.split_at_checked(4)? else { return None };
    let ["ip", "netns", "exec", name] = words(outer)?[..] else { return None };
    Some((namespace(name)?, inner))
}

/// Whether the command is known not to look at `/sys`, nor to mount anything.
pub fn ignores_mounts(argv: &[OsString]) -> bool {
    let Some(words) = words(argv) else { return false };
    let is_plain = |word: &&&str| ["-4", "-6", "-o", "-j", "-br"].contains(word);
    let firewall = words[0].strip_prefix("iptables").or(words[0].strip_prefix("ip6tables"));
    let is_known = match words[0] {
        "ip" => matches!(
            words[1 + words[1..].iter().take_while(is_plain).count()..],
            ["addr" | "address" | "link" | "route" | "neigh" | "rule", ref rest @ ..]
                if matches!(rest, [] | ["show" | "list", ..])
        ),
        "sysctl" | "ipset" | "conntrack" => true,
        _ => matches!(firewall, Some("" | "-save" | "-restore")),
    };
    is_known && !words.iter().any(|word| word.contains("/sys"))
}

pub fn operation(argv: &[OsString]) -> Option<Operation<'_>> {
    let verb = |word| match word {
        "add" => Some(Verb::Add),
        "replace" => Some(Verb::Replace),
        "del" | "delete" => Some(Verb::Delete),
        _ => None,
    };
    let words = words(argv)?;
    let (is_ipv6, words) = match words[..] {
        ["sysctl", "-w", assignment] => return sysctl(assignment),
        ["ip", "netns", "add", name] => return namespace(name).map(Operation::AddNamespace),
        ["ip", "netns", "del" | "delete", name] => {
            return namespace(name).map(Operation::DeleteNamespace);
        }
        ["ip", "link", action, ref rest @ ..] => return link(action, rest).map(Operation::Network),
        ["ip", family @ ("-4" | "-6"), ref rest @ ..] => (Some(family == "-6"), rest),
        ["ip", ref rest @ ..] => (None, rest),
        _ => return None,
    };
    Some(Operation::Network(match *words {
        ["addr" | "address", action, first, ref rest @ ..] if action != "replace" => {
            Change::Address(verb(action)?, address(is_ipv6, first, rest)?)
        }
        ["route", action, first, ref rest @ ..] => {
            Change::Route(verb(action)?, route(is_ipv6, first, rest)?)
        }
        _ => return None,
    }))
}

fn sysctl(assignment: &str) -> Option<Operation<'_>> {
    let (key, value) = assignment.split_once('=')?;
    // sysctl has things to say about these two.
    let is_deprecated = key.ends_with(".base_reachable_time") || key.ends_with(".retrans_time");
    let is_key = key.starts_with("net.") && key.split('.').all(|part| simple(part, 64).is_some());
    let is_value = value.len() <= 256 && value.split(' ').all(|part| simple(part, 64).is_some());
    (is_key && is_value && !is_deprecated).then_some(Operation::Sysctl { key, value })
}

fn link<'a>(action: &str, words: &[&'a str]) -> Option<Change<'a>> {
    let (name, rest) = leading_device(words, action == "add")?;
    match (action, rest) {
        ("add", ["type", "bridge"]) => Some(Change::AddBridge(name)),
        ("add", ["type", "veth", "peer", rest @ ..]) => {
            let (peer, rest) = leading_device(rest, true)?;
            let [peer_namespace] = values(rest, [("netns", namespace)])?;
            Some(Change::AddVeth { name, peer, peer_namespace })
        }
        ("set", [_, ..]) => settings(rest)
            .filter(|new| new.name != Some(name))
            .map(|new| Change::SetLink(name, new)),
        ("del" | "delete", []) => Some(Change::DeleteLink(name)),
        _ => None,
    }
}

fn leading_device<'a, 'b>(words: &'b [&'a str], is_new: bool) -> Option<(&'a str, &'b [&'a str])> {
    // ip takes any prefix of a keyword for the keyword, so `br` alone means `broadcast`.
    let is_no_keyword = |word: &str| {
        let has_digit = word.contains(|character: char| character.is_ascii_digit());
        word == "lo" || ((has_digit || word.contains('-')) && !word.starts_with("link-"))
    };
    match words {
        ["name", name, rest @ ..] if is_new => Some((device(name)?, rest)),
        ["dev", name, rest @ ..] => Some((device(name)?, rest)),
        [name, rest @ ..] if is_no_keyword(name) => Some((device(name)?, rest)),
        _ => None,
    }
}

fn settings<'a>(mut words: &[&'a str]) -> Option<Settings<'a>> {
    fn once<T>(place: &mut Option<T>, value: T) -> Option<()> {
        place.replace(value).is_none().then_some(())
    }
    let mut new = Settings::default();
    loop {
        words = match words {
            [] => return Some(new),
            [state @ ("up" | "down"), rest @ ..] => {
                once(&mut new.is_up, *state == "up").and(Some(rest))
            }
            ["nomaster", rest @ ..] => once(&mut new.master, None).and(Some(rest)),
            [keyword, value, rest @ ..] => match *keyword {
                "mtu" => once(&mut new.mtu, number(value)?),
                "address" => once(&mut new.address, ethernet_address(value)?),
                "master" => once(&mut new.master, Some(device(value)?)),
                "netns" => once(&mut new.namespace, namespace(value)?),
                "name" => once(&mut new.name, device(value)?),
                _ => None,
            }
            .and(Some(rest)),
            _ => None,
        }?;
    }
}

fn address<'a>(is_ipv6: Option<bool>, first: &str, words: &[&'a str]) -> Option<Address<'a>> {
    let prefix = prefix(first).filter(|_| first.contains('/'))?;
    let global: Check = |word| Some(word).filter(|&word| word == "global");
    let [device, broadcast, scope] =
        values(words, [("dev", device), ("brd", |word| Some(word)), ("scope", global)])?;
    let broadcast = broadcast.map(str::parse).transpose().ok()?;
    same_family(is_ipv6, [Some(prefix.0), broadcast.map(IpAddr::V4)])?;
    Some(Address { prefix, device: device?, broadcast, is_global: scope.is_some() })
}

fn route<'a>(is_ipv6: Option<bool>, first: &str, words: &[&'a str]) -> Option<Route<'a>> {
    let destination = if first == "default" { None } else { Some(prefix(first)?) };
    let any: Check = |word| Some(word);
    let [gateway, device, metric] =
        values(words, [("via", any), ("dev", device), ("metric", any)])?;
    let gateway = gateway.map(str::parse).transpose().ok()?;
    let metric = metric.map_or(Some(None), |metric| number(metric).map(Some))?;
    let is_ipv6 = same_family(is_ipv6, [destination.map(|prefix| prefix.0), gateway])?;
    Some(Route { is_ipv6, destination, gateway, device, metric })
}

type Check = fn(&str) -> Option<&str>;

/// The value of each keyword, if `words` are nothing but those pairs, each at most once.
fn values<'a, const N: usize>(
    words: &[&'a str],
    keywords: [(&str, Check); N],
) -> Option<[Option<&'a str>; N]> {
    let (pairs, []) = words.as_chunks() else { return None };
    let mut found = [None; N];
    for &[keyword, value] in pairs {
        let index = keywords.iter().position(|&(known, _)| known == keyword)?;
        found[index].replace(keywords[index].1(value)?).is_none().then_some(())?;
    }
    Some(found)
}

/// Whether it is IPv6, if all agree.
fn same_family(option: Option<bool>, addresses: [Option<IpAddr>; 2]) -> Option<bool> {
    let mut all = option.into_iter().chain(addresses.iter().flatten().map(IpAddr::is_ipv6));
    let first = all.next().unwrap_or(false);
    all.all(|other| other == first).then_some(first)
}

fn prefix(word: &str) -> Option<(IpAddr, u8)> {
    let (address, length) = word.split_once('/').map_or((word, None), |(a, l)| (a, Some(l)));
    let address: IpAddr = address.parse().ok()?;
    let bits = if address.is_ipv6() { 128 } else { 32 };
    Some((address, length.map_or(Some(bits), number).filter(|&length| length <= bits)? as u8))
}

/// ip reads a leading 0 as octal.
fn number(word: &str) -> Option<u32> {
    word.parse::<i32>().ok().filter(|number| number.to_string() == word)?.try_into().ok()
}

fn ethernet_address(word: &str) -> Option<Vec<u8>> {
    let is_byte =
        |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
    let bytes =
        word.split(':').map(|part| u8::from_str_radix(part, 16).ok().filter(|_| is_byte(part)));
    bytes.collect::<Option<Vec<_>>>().filter(|bytes| bytes.len() == 6)
}

fn device(word: &str) -> Option<&str> {
    simple(word, libc::IFNAMSIZ - 1)
}

fn namespace(word: &str) -> Option<&str> {
    simple(word, 200)
}

fn simple(word: &str, longest: usize) -> Option<&str> {
    let is_simple = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    Some(word)
        .filter(|_| is_simple && (1..=longest).contains(&word.len()) && !word.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_spelling_is_left_to_the_real_program() {
        for (listed, doubtful) in [
            ("ip link add br0 type bridge", "ip link add br type bridge"),
            ("ip link set dev br up", "ip link set dev br up down"),
            ("ip link set lo mtu 1500", "ip link set lo mtu 01500"),
            ("ip link set a1 netns a", "ip link set a1 netns /proc/1/ns/net"),
            ("ip netns add a.b", "ip netns add .."),
            ("ip addr del 10.0.0.1/8 dev a", "ip addr del 10.0.0.1 dev a"),
            ("ip -6 addr add fd00::1/64 dev a", "ip -4 addr add fd00::1/64 dev a"),
            ("ip route add default via fe80::1 dev a", "ip route add 10.0.0.0/8 via fe80::1 dev a"),
            ("ip route del 10.0.0.0/8", "ip r del 10.0.0.0/8"),
            ("sysctl -w net.ipv4.ip_forward=1", "sysctl -w kernel.hostname=a"),
            ("sysctl -w net.a.b=1", "sysctl -w net.//.kernel.hostname=a"),
        ] {
            let is_native = |text: &str| {
                operation(&text.split(' ').map(OsString::from).collect::<Vec<_>>()).is_some()
            };
            assert!(is_native(listed) && !is_native(doubtful), "{listed}");
        }
    }
}
