//! The JSON, the Markdown summary, the trace and the page.

use serde_json::{Value, json};

use super::{PERF, finding, text, time};
use crate::harness::Need::{self, Other, Tool};
use crate::harness::cases;
use crate::sweeps::ROOM;

pub const BROWSER: Need =
    Other("Chromium and Selenium", "command -v chromedriver; python3 -c 'import selenium'");
pub const BROWSE: &str = "python3 $FIXTURES/browse.py page.html";
const ALL: &str = "--json report --markdown summary --html page.html --trace trace";

/// A sweep is always ranked, so this name reaches every output. The program first waits on a pipe,
/// so that its whole name is read however busy the machine is.
const HOSTILE_NAME: &str =
    "<img src=x onerror=\"document.title=1\">|`[a](b)`*c*&amp;\n::error::\x1b[31m'";

fn hostile_job() -> String {
    let name = HOSTILE_NAME.replace('\'', r"'\''");
    format!(
        r#"name='{name}'; mkdir "d$name"; mkfifo slow; cc -pthread -o "$name" $FIXTURES/costs.c; ulimit -n 4096
        unladen weigh --command-lines {ALL} -- sh -c '(sleep 0.5; cat slow >/dev/null) & "./$0" flush slow; "./$0" close up; "./$0" flush "d$0/f"' "$name" $'</code><script>\xff```' 2>said"#
    )
}

cases! {
    fn a_file_that_cannot_be_written_is_refused_before_the_job(sh: &Shell) {
        for option in ["--json", "--markdown", "--html", "--trace", "--write-plan"] {
            sh.refuses(&format!("unladen weigh {option} absent/file")).says("absent/file");
        }
        sh.prints("echo old >file", "");
        sh.refuses("unladen weigh --json file --html ./file").says("both name");
        sh.refuses("unladen weigh --json - --trace -").says("both name");
        sh.prints("cat file", "old");
    }

    fn a_file_that_fails_afterwards_does_not_cost_the_others(sh: &Shell) {
        sh.prints("status unladen weigh --json /dev/full --trace trace -- true; test -s trace", "125").says("/dev/full");
    }

    fn a_named_pipe_is_opened_once(sh: &Shell) {
        sh.prints("mkfifo pipe; for _ in {1..10}; do cat pipe >report & unladen weigh --json pipe -- true; wait; done", "");
        assert_eq!(sh.json("report")["schema"], 1);
    }

    fn the_step_summary_is_added_to(sh: &Shell) {
        sh.prints(
            "export GITHUB_STEP_SUMMARY=$PWD/summary; echo before >summary
            unladen weigh --markdown $GITHUB_STEP_SUMMARY -- sh -c 'echo during >>summary'; head -n4 summary",
            "before during ### unladen weigh",
        );
        sh.prints("GITHUB_STEP_SUMMARY=new unladen weigh --markdown new -- sh -c 'echo during >new'; head -n1 new", "during");
    }

    #[needs(PERF, ROOM, Tool("cc"), Tool("cmark-gfm"))]
    fn names_stay_text_in_the_terminal_the_json_and_the_summary(sh: &Shell) {
        sh.prints(&hostile_job(), "");
        sh.prints("status grep -aP '\\x1b|^\\s*::' said summary", "1");
        sh.prints(
            "cmark-gfm --unsafe -e table -e autolink summary >rendered; status grep -E '<(img|script|a|em)\\b' rendered
            grep -c '<td><code>&lt;img.*|`\\[a\\](b)`\\*c\\*&amp;amp;.*</code></td>' rendered | tr 2-9 1",
            "1 1",
        );
        finding(sh, "sweep", HOSTILE_NAME);
        sh.prints(&format!("rm d*/f; {}; ls d*/f >/dev/null", text(&sh.json("report")["command"])), "");
    }

    #[needs(PERF, ROOM, Tool("cc"), BROWSER)]
    fn names_stay_text_in_a_browser(sh: &Shell) {
        let scripts = r#"'all("img, script, a").length' 'all("[data-kind=sweep] td")[1].textContent'"#;
        let shown = json!(HOSTILE_NAME.replace('\n', r"\n").replace('\x1b', r"\u{1b}"));
        sh.prints(&format!("{}; {BROWSE} {scripts}", hostile_job()), &format!("0 {shown}"));
    }

    #[needs(PERF, BROWSER)]
    fn the_page_of_a_large_job_leaves_out_the_briefest_processes(sh: &Shell) {
        sh.prints(
            &format!(
                r#"unladen weigh --html page.html -- sh -c 'for n; do (:); done' sh {{1..2499}}
                {BROWSE} 'all(".process").length' 'all("details .aside").map(note => note.textContent)'"#
            ),
            r#"2000 ["and 500 briefer processes"]"#,
        );
    }

    fn the_json_has_the_promised_keys_and_is_alone_on_standard_output(sh: &Shell) {
        sh.passes("unladen weigh --json - -- sleep 0.3 >report");
        let report = sh.json("report");
        let keys = "command comparison cores exit findings likely_saving_seconds notices phases processes run schema seconds signals source time";
        assert!(report.as_object().unwrap().keys().eq(keys.split(' ')), "{report}");
        assert!(report["schema"] == 1 && report["cores"]["available"].is_number() && time(sh, "sleep", "sleep") > 0.2);
    }

    fn arguments_are_recorded_only_on_request_and_then_in_private_files(sh: &Shell) {
        sh.passes(&format!(
            r#"cat >job <<'END'
nap() {{ sh -c 'sleep 0.1; :' "$@"; }}
nap curl -H "Authorization: Bearer $1"; nap git clone https://ci:$1@host/r; nap mvn -DTOKEN=$1
env TOKEN=$1 nice sleep 0.1; sh -ce "sleep 0.1; : $1"; dd if=/dev/zero of=f count=300 oflag=dsync
END
            umask 022; unladen weigh {ALL} -- sh job hunter2 2>said
            expect 'no file has the secret' 1 "$(status grep -r hunter2 .)"
            rm trace; unladen weigh --command-lines {ALL} -- sh job hunter2 2>/dev/null
            expect 'on request they have' 'page.html report summary trace' "$(grep -l hunter2 *)"
            expect 'and are private' 600 "$(stat -c %a page.html report summary trace | uniq)"
            expect 'a published summary is refused' 125 "$(GITHUB_STEP_SUMMARY=s status unladen weigh --command-lines --markdown s true)""#
        ));
    }

    fn the_trace_has_the_phases_and_nests_each_span_in_its_process(sh: &Shell) {
        sh.passes("unladen weigh --trace trace -- sh -c 'sleep 0.5; timeout 0.5 sha256sum /dev/zero; :'");
        let trace = sh.json("trace");
        let of = |category: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["cat"] == category);
        let span = |event: &Value| {
            let start = event["ts"].as_u64().unwrap();
            (start, start + event["dur"].as_u64().unwrap())
        };
        // On a busy machine the shell's own start can be a phase too.
        assert_eq!(Vec::from_iter(of("phase").map(|phase| &phase["name"]).filter(|name| *name != "sh")), ["sleep", "sha256sum"]);
        assert!(of("time").any(|part| part["name"] == "sleep"));
        for part in of("time") {
            let holds = |process: &Value| process["tid"] == part["tid"] && span(process).0 <= span(part).0 && span(part).1 <= span(process).1;
            assert!(of("process").any(holds), "{part}");
        }
    }

    #[needs(BROWSER)]
    fn the_page_draws_each_kind_in_its_place_and_opens_on_a_click(sh: &Shell) {
        sh.passes(&format!(
            r##"unladen weigh --html page.html -- bash -c 'for n in {{1..15}}; do sleep 0.1; done; timeout 1 sha256sum /dev/zero; :'
            expect 'the phases' '["sleep", "sha256sum"]' "$({BROWSE} 'all("#phases div span").map(name => name.textContent).filter(name => name != "bash")')"
            expect 'the sleep is drawn first, in the colour of its bar' 'true true' "$({BROWSE} \
                'all("#whole .sleep")[0].getBoundingClientRect().right < all("#whole svg")[0].getBoundingClientRect().right - 50' \
                'getComputedStyle(all("path.sleep")[0]).fill == getComputedStyle(all(".sleep .bar")[0]).backgroundColor')"
            visible='all(".process").some(lane => lane.checkVisibility())'
            expect 'a lane opens' 'false true' "$({BROWSE} "$visible" 'click details:nth-of-type(2) summary' "$visible")"
            expect 'nothing overflows' true "$({BROWSE} 'document.body.scrollWidth <= innerWidth')""##
        ));
    }

    fn a_line_that_was_given_as_one_word_is_not_repeated(sh: &Shell) {
        sh.passes(
            r#"for word in 'curl -u ci:hunter2' TOKEN=hunter2; do
                expect "$word" '127 1' "$(status unladen weigh -- "$word" 2>said; status grep hunter2 said)"
            done; cat said >&2"#,
        )
        .says("put sh -c before a line");
    }
}
