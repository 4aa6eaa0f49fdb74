//! Which uses of `ip` run no other command.

/// In the order in which ip tries them, since any prefix will do. `true` if a value follows.
const OPTIONS: &[(&str, bool)] = &[
    ("-loops", true),
    ("-family", true),
    ("-4", false),
    ("-6", false),
    ("-0", false),
    ("-M", false),
    ("-B", false),
    ("-human-readable", false),
    ("-iec", false),
    ("-stats", false),
    ("-statistics", false),
    ("-details", false),
    ("-resolve", false),
    ("-oneline", false),
    ("-timestamp", false),
    ("-tshort", false),
    ("-Version", false),
    ("-force", false),
    ("-batch", true),
    ("-brief", false),
    ("-json", false),
    ("-pretty", false),
    ("-rcvbuf", true),
    ("-color", false),
    ("-help", false),
    ("-netns", true),
    ("-Numeric", false),
    ("-all", false),
    ("-echo", false),
];

fn abbreviates(word: &[u8], whole: &str) -> bool {
    !word.is_empty() && whole.as_bytes().starts_with(word)
}

/// `n` and `ne` are `neighbor`.
pub fn is_netns(word: &[u8]) -> bool {
    word.len() >= 3 && abbreviates(word, "netns")
}

pub fn is_exec(word: &[u8]) -> bool {
    abbreviates(word, "exec")
}

/// All that the original looks for. It is kept, so that nothing new is allowed.
pub fn passes_the_original(words: &[&[u8]]) -> bool {
    words.windows(2).find(|pair| is_netns(pair[0])).is_none_or(|pair| !is_exec(pair[1]))
}

/// Checks the words after `ip`, and gives the reason for a refusal.
pub fn check(words: &[&[u8]]) -> Result<(), &'static str> {
    const RUNS: &str = "this form of ip runs another command";
    if !passes_the_original(words) {
        return Err(RUNS);
    }
    match after_options(words)? {
        [object, verb, ..] if is_exec(verb) && (is_netns(object) || abbreviates(object, "vrf")) => {
            Err(RUNS)
        }
        _ => Ok(()),
    }
}

fn after_options<'a>(mut words: &'a [&'a [u8]]) -> Result<&'a [&'a [u8]], &'static str> {
    while let [word @ [b'-', after_dash @ ..], rest @ ..] = words {
        let option = match after_dash {
            b"-" => return Ok(rest),
            [b'-', ..] => after_dash,
            _ => word,
        };
        let name = option.split(|&byte| byte == b'=').next().unwrap_or(option);
        let is_meant = |whole| abbreviates(name, whole) && (name == option || whole == "-color");
        words = match OPTIONS.iter().find(|(whole, _)| is_meant(whole)) {
            Some(("-batch", _)) => return Err("ip's batch mode can run any command"),
            Some(&(_, has_value)) => rest.get(has_value.into()..).unwrap_or_default(),
            None => return Err("it has an option of ip that unladen does not know"),
        };
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    fn is_allowed(request: &str) -> bool {
        super::check(&request.split(' ').map(str::as_bytes).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn what_services_send_is_allowed() {
        for request in [
            "-o -4 addr show",
            "-o netns list",
            "--details -br -c=never link",
            "-n batch -f inet route",
            "link set vrf netns other",
            "vrf show",
            "-n",
        ] {
            assert!(is_allowed(request), "{request}");
        }
    }

    #[test]
    fn no_way_to_run_a_command_is() {
        for request in [
            "netns exec a b",
            "-a net e b",
            "-n net netns ex a b",
            "-l net -- netn exe a b",
            "- net netns exec a b",
            "v e a b",
            "-b file",
            "--ba -",
            "-fo -batch file",
            "-new value netns list",
            "link set a netns exec",
        ] {
            assert!(!is_allowed(request), "{request}");
        }
    }
}
