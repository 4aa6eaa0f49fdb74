//! The library beside oslo.rootwrap, on the requests that `fixtures/rootwrap/judge.py` makes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use unladen_rootwrap::{Policy, Verdict};

use super::ORIGINAL;
use crate::harness::cases;

fn word(latin1: &Value) -> OsString {
    OsString::from_vec(latin1.as_str().unwrap().chars().map(|byte| byte as u8).collect())
}

fn latin1(word: &OsString) -> String {
    word.as_bytes().iter().map(|&byte| char::from(byte)).collect()
}

fn as_json(verdict: Verdict) -> Value {
    match verdict {
        Verdict::Deny => json!({"verdict": "deny"}),
        Verdict::NoExecutable { filter, .. } => {
            json!({"verdict": "no-executable", "filter": filter})
        }
        Verdict::Allow(allowed) => {
            let mut added: Vec<_> = allowed
                .environment()
                .iter()
                .map(|(name, value)| [latin1(name), latin1(value)])
                .collect();
            added.sort();
            let argv: Vec<_> = allowed.argv().iter().map(latin1).collect();
            json!({"verdict": "allow", "filter": allowed.filter(), "user": allowed.user(), "argv": argv, "environment": added})
        }
    }
}

cases! {
    #[needs(ORIGINAL)]
    fn we_allow_nothing_more_and_refuse_only_by_a_listed_difference(sh: &Shell) {
        let mut processes = [("sleep", "200"), ("cat", "-")]
            .map(|(program, argument)| Command::new(program).arg(argument).stdin(Stdio::piped()).spawn().unwrap());
        // Both sides must see the same directory, PATH and processes.
        sh.passes(
            &format!(
                "export TOP=$PWD SEED={}; python=$(command -v python3); cd '{}'
                PATH='{}' with_original $python $FIXTURES/rootwrap/judge.py '{}' {} {} 4194305 >$TOP/lines
                sed '1s/^/[/; $!s/$/,/; $s/$/]/' $TOP/lines >$TOP/cases",
                std::env::var("SEED").unwrap_or("1".into()),
                std::env::current_dir().unwrap().display(),
                std::env::var("PATH").unwrap(),
                std::env::var("ROOTWRAP_CORPUS").unwrap_or("/nonexistent".into()),
                processes[0].id(),
                processes[1].id(),
            ),
        );
        let (mut counts, mut wrong) = (BTreeMap::<String, u32>::new(), Vec::new());
        for set in sh.json("cases").as_array_mut().unwrap() {
            let policy = Policy::load(set["conf"].as_str().unwrap()).unwrap();
            for theirs in set["cases"].as_array_mut().unwrap() {
                let words = theirs.as_object_mut().unwrap().remove("words").unwrap();
                let difference = theirs.as_object_mut().unwrap().remove("difference").unwrap_or_default();
                let ours = as_json(policy.decide(&words.as_array().unwrap().iter().map(word).collect::<Vec<_>>()));
                let is_wider = ours["verdict"] == "allow" && ours["user"] != theirs["user"];
                let kind = if ours == *theirs { &ours["verdict"] } else { &difference };
                match kind.as_str().filter(|_| !is_wider) {
                    Some(kind) => *counts.entry(kind.into()).or_default() += 1,
                    None => wrong.push(format!("{words}\n  ours: {ours}\n  theirs: {theirs}")),
                }
            }
        }
        processes.iter_mut().for_each(|process| drop((process.kill(), process.wait())));
        println!("{counts:?}");
        assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(20)].join("\n"));
        assert!(counts.values().sum::<u32>() >= 100_000);
        assert!(counts["allow"] > 25_000 && counts["deny"] > 25_000 && counts["no-executable"] > 1000);
        for difference in
            ["whole word", "ASCII", "path components", "plain digits", "ip's options", "ip runs", "another file", "assignment without env"]
        {
            assert!(counts.contains_key(difference), "no request met this difference: {difference}");
        }
    }
}
