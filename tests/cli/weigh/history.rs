//! `diff` and `rank`.

use serde_json::json;

use super::outputs::{BROWSE, BROWSER};
use crate::harness::cases;

/// Writes `old.json` as the first release wrote it.
const RELEASED: &str = r#"cat >old.json <<'END'
{"schema": 1, "command": "make TOKEN=hunter2", "exit": {"code": 0, "signal": null}, "seconds": 10.0, "processes": 3,
 "signals": {"total": 0, "by_name": {}, "by_program": {}},
 "findings": [{"kind": "flush", "program": "<img src=x>|db", "count": 4, "seconds": 6.0, "likely_saving_seconds": 5.0,
   "evidence": "waits", "remedy": "unladen run --flush defer -- make TOKEN=hunter2", "advice": "later",
   "directories": [{"path": "/a", "count": 4, "seconds": 6.0}]}],
 "run": null, "likely_saving_seconds": 0.0, "comparison": null, "notices": []}
END
true"#;

cases! {
    fn diff_puts_the_largest_change_first(sh: &Shell) {
        sh.passes(
            r#"unladen weigh --json a.json -- sleep 0.1; unladen weigh --json b.json -- sleep 1.1
            unladen diff a.json b.json --json changes --markdown summary >said
            expect 'it says which way' 1 "$(grep -c ' more than ' said)"
            expect 'so does the summary' 2 "$(grep -c '^| `sleep` | `sleep` .* +' summary)""#,
        );
        let change = &sh.json("changes")["changes"][0];
        assert!(change["kind"] == "sleep" && change["program"] == "sleep" && change["new_seconds"].as_f64() > Some(0.9));
    }

    fn diff_takes_a_released_report_and_refuses_a_damaged_one(sh: &Shell) {
        sh.passes(&format!("{RELEASED}; unladen weigh --json new.json -- true; unladen diff old.json new.json --json - >changes"))
            .says("only the findings");
        let expected = json!({"kind": "flush", "program": "<img src=x>|db", "old_seconds": 6.0, "new_seconds": 0.0});
        assert_eq!(sh.json("changes")["changes"][0], expected);
        sh.prints("head -c 50 old.json >cut.json; status unladen diff old.json cut.json", "125").says("cut.json");
        sh.prints("status unladen diff old.json new.json --json ./old.json", "125").says("both name");
    }

    fn rank_adds_up_each_report_once_and_passes_over_the_rest(sh: &Shell) {
        sh.passes(&format!(
            r#"{RELEASED}; mkdir -p farm/deep; cp old.json farm/a.json
            {{ printf '\xef\xbb\xbf'; sed 's/$/\r/' old.json; }} >farm/deep/B.JSON
            head -c 50 old.json >farm/cut.json; mkfifo farm/pipe.json; ln -s .. farm/loop
            unladen weigh --json farm/new.json -- sleep 0.2
            unladen rank farm farm/a.json --json ranking --markdown summary --html page.html >said
            expect 'no old command line is repeated' 1 "$(status grep hunter2 ranking summary page.html said)"
            expect 'a report is not taken for the output' 125 "$(status unladen rank --json farm/a.json farm/new.json)"
            expect 'nothing to rank is an error' 125 "$(status unladen rank farm/cut.json)""#
        ))
        .says("passed over: cannot read farm/cut.json");
        let ranking = sh.json("ranking");
        let first = &ranking["findings"][0];
        assert_eq!([&ranking["jobs"], &first["jobs"], &first["count"], &first["seconds"]], [&json!(3), &json!(2), &json!(8), &json!(12.0)]);
        assert_eq!((&first["remedy"], &ranking["findings"][1]["kind"]), (&json!("unladen run --flush defer -- COMMAND"), &json!("sleep")));
    }

    fn a_ranking_repeats_no_word_of_a_set_up(sh: &Shell) {
        sh.passes(
            r#"echo '{"schema": 1, "seconds": 2, "findings": [{"kind": "setup", "program": "pip", "seconds": 1,
                "remedy": "unladen run --scratch v --setup \"pip install -i http://ci:hunter2@host\" --key 1 -- job"}]}' >report
            unladen rank report --json ranking --markdown summary --html page.html >said
            expect 'each has the fix' 4 "$(grep -l -e --setup ranking summary page.html said | wc -l)"
            expect 'and none the secret' 1 "$(status grep hunter2 ranking summary page.html said)""#,
        );
    }

    #[needs(BROWSER)]
    fn names_stay_text_on_the_page_of_a_ranking(sh: &Shell) {
        let scripts = r##"'all("img").length' 'all("#ranking td")[1].textContent'"##;
        sh.prints(&format!("{RELEASED}; unladen rank old.json --html page.html >&2; {BROWSE} {scripts}"), r#"0 "<img src=x>|db""#);
    }
}
