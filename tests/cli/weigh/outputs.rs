//! The JSON, the Markdown summary, the trace and the page.

use serde_json::{Value, json};

use super::{finding, text};
use crate::harness::Need::{self, Other, Tool};
use crate::harness::cases;
use crate::sweeps::ROOM;

pub const BROWSER: Need =
    Other("Chromium and Selenium", "command -v chromedriver; python3 -c 'import selenium'");
pub const BROWSE: &str = "python3 $FIXTURES/browse.py page.html";
const ALL: &str = "--json report --markdown summary --html page.html --trace trace";

/// A sweep is always ranked, so this name reaches every output.
const HOSTILE_NAME: &str =
    "<img src=x onerror=\"document.title=1\">|`[a](b)`*c*&amp;\n::error::\x1b[31m'";

fn hostile_job() -> String {
    let name = HOSTILE_NAME.replace('\'', r"'\''");
    format!(
        r#"name='{name}'; mkdir "d$name"; cc -pthread -o "$name" $FIXTURES/costs.c; ulimit -n 4096
        unladen weigh {ALL} -- sh -c '"./$0" close up; "./$0" flush "d$0/f"' "$name" $'</code><script>\xff```' 2>said"#
    )
}

cases! {
    fn the_json_has_the_promised_keys_and_is_alone_on_standard_output(sh: &Shell) {
        sh.prints("unladen weigh --json - -- nice sync . >report", "");
        let report = sh.json("report");
        assert_eq!((&report["schema"], &report["processes"]), (&json!(1), &json!(1)));
        let findings = report["findings"].as_array().unwrap();
        assert!(findings.len() == 2 && findings[0]["seconds"].as_f64() >= findings[1]["seconds"].as_f64());
        for one in [finding(sh, "flush", "sync"), finding(sh, "wrapper", "nice")] {
            assert!(one["count"] == 1 && one["likely_saving_seconds"].is_f64() && one["remedy"].is_string());
        }
    }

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

    fn no_environment_is_recorded(sh: &Shell) {
        sh.prints(
            &format!(
                r#"echo 'env TOKEN=$SECRET a.b=$SECRET nice sync .; sh -c "key=$SECRET sync ."' >job
                SECRET=hunter2 unladen weigh {ALL} -- sh job 2>said
                grep -l TOKEN= trace; status grep -r hunter2 ."#
            ),
            "trace 1",
        );
    }

    fn the_trace_nests_each_cost_in_its_process(sh: &Shell) {
        sh.prints("unladen weigh --trace trace -- sh -c 'sync . & sync . & wait'", "");
        let trace = sh.json("trace");
        let of = |name: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["name"] == name);
        let span = |event: &Value| {
            let start = event["ts"].as_u64().unwrap();
            (start, start + event["dur"].as_u64().unwrap())
        };
        assert_eq!((of("sync").count(), of("flush").count()), (2, 2));
        for flush in of("flush") {
            let holds = |sync: &&Value| sync["tid"] == flush["tid"] && span(sync).0 <= span(flush).0 && span(flush).1 <= span(sync).1;
            assert_eq!(of("sync").find(holds).unwrap()["args"]["command"], "sync .");
        }
    }

    #[needs(ROOM, Tool("cc"), Tool("cmark-gfm"))]
    fn names_stay_text_in_the_terminal_the_json_and_the_summary(sh: &Shell) {
        sh.prints(&hostile_job(), "");
        sh.prints("status grep -aP '\\x1b|^\\s*::' said summary", "1");
        sh.prints(
            "cmark-gfm --unsafe -e table -e autolink summary >rendered; status grep -E '<(img|script|a|em)\\b' rendered
            grep -c '<td><code>&lt;img.*|`\\[a\\](b)`\\*c\\*&amp;amp;.*</code></td>' rendered | tr 2 1",
            "1 1",
        );
        let remedy = finding(sh, "flush", HOSTILE_NAME)["remedy"].clone();
        sh.prints(&format!("rm d*/f; {}; ls d*/f >/dev/null", text(&remedy)), "");
    }

    #[needs(ROOM, Tool("cc"), BROWSER)]
    fn names_stay_text_in_a_browser(sh: &Shell) {
        let scripts = r#"'all("img, script, a").length' 'all(".sweep td")[1].textContent'"#;
        let shown = json!(HOSTILE_NAME.replace('\n', r"\n").replace('\x1b', r"\u{1b}"));
        sh.prints(&format!("{}; {BROWSE} {scripts}", hostile_job()), &format!("0 {shown}"));
    }

    #[needs(BROWSER)]
    fn the_page_draws_each_process_in_its_place_and_opens_on_a_click(sh: &Shell) {
        let visible = r#"'all(".process").filter(lane => lane.checkVisibility()).map(lane => lane.innerText.split(/\s/)[1])'"#;
        let in_order = r#"'(([sh, sleep, sync]) => sleep.width > 10 && sleep.right <= sync.left + 5)(
            all("summary svg").map(svg => svg.lastChild.getBoundingClientRect()))'"#;
        let coloured = r#"'getComputedStyle(all("path.flush")[0]).fill == getComputedStyle(all(".legend .flush")[0], "::before").backgroundColor'"#;
        sh.prints(
            &format!(
                r#"unladen weigh --html page.html -- bash -c 'sleep 1; for n in {{1..15}}; do dd if=/dev/zero of=f count=2k conv=fsync; done'
                {BROWSE} 'all("summary > :first-child").map(name => name.innerText)' {in_order} {coloured} \
                    {visible} 'click details:nth-of-type(2) summary' {visible} 'document.body.scrollWidth <= innerWidth'"#
            ),
            r#"["bash ×1", "sleep ×1", "dd ×15"] true true [] ["sleep"] true"#,
        );
    }

    #[needs(BROWSER)]
    fn the_page_of_a_large_job_leaves_out_the_briefest_processes(sh: &Shell) {
        sh.prints(
            &format!(
                r#"unladen weigh --html page.html -- sh -c 'for n in $(seq 2499); do (:); done'
                {BROWSE} 'all(".process").length' 'all("details .aside").map(note => note.textContent)'"#
            ),
            r#"1001 ["and 1,500 briefer processes"]"#,
        );
    }
}
