//! `unladen disk report`, on logs that real servers wrote.

use serde_json::json;

use super::LIBNBD;
use crate::harness::Need::Tool;
use crate::harness::cases;
use crate::weigh::outputs::{BROWSE, BROWSER};

/// Makes `log` with our server, and leaves its client as `requests.py`.
const LOG: &str = r#"cat >requests.py <<'END'
from disk_clients import *
a, b = connect('<img src=x>\x1b[1m and the rest of a secret'), connect('<img src=x>\x1b[1m and the rest of a secret')
for block in range(1000): a.pwrite(b'x' * (4*K), block * 4*K)
b.pread(M, 0); a.pwrite(b'y' * (8*K), M); a.trim(M, 2*M); a.flush()
a.shutdown(); b.shutdown()
END
export PYTHONPATH=$FIXTURES PYTHONDONTWRITEBYTECODE=1
unladen disk serve --size 8M --log log --run 'python3 requests.py' 2>&-"#;

cases! {
    #[needs(LIBNBD, Tool("nbdkit"))]
    fn our_log_and_nbdkits_tell_the_same_story(sh: &Shell) {
        sh.prints(
            &format!("{LOG}; nbdkit -U - --filter=log memory 8M logfile=other --run 'export uri; python3 requests.py'
            unladen disk report log --json - >ours; unladen disk report - --json theirs <other | grep Recommended"),
            "Recommended: --store memory",
        );
        for report in [sh.json("ours"), sh.json("theirs")] {
            let counts = json!({"read": 1, "write": 1001, "flush": 1, "trim": 1, "zero": 0, "cache": 0, "extents": 0});
            assert_eq!(report["requests"], counts);
            assert_eq!([&report["schema"], &report["bytes_read"], &report["bytes_written"]], [1, 1 << 20, 1002 << 12]);
            assert_eq!([&report["connections"][0]["requests"], &report["connections"][1]["requests"]], [1003, 1]);
            assert_eq!(report["written"]["overwritten_unread_bytes"], 8192);
            assert_eq!(report["written"]["trimmed_unread_bytes"], 1 << 20);
            assert_eq!(report["spread"]["busiest_share_of_written"], 1.0);
        }
    }

    #[needs(LIBNBD)]
    fn a_log_reads_the_same_however_it_was_saved_and_damage_is_counted(sh: &Shell) {
        sh.prints(
            &format!(r#"{LOG}; unladen disk report log >clean
            for change in 's/$/\r/' '1s/^/\xef\xbb\xbf/' G 's/^/  /' 's/ \(Write\|Read\) /\U&/'; do
                sed "$change" log | unladen disk report - | cmp - clean
            done
            (echo 'kernel: hello'; sed '10{{N;s/count.*\n//}}' log | head -c -25) >hurt
            unladen disk report hurt --json report | xargs -d'\n' | grep -o 'Skipped.*foreign' | cut -d: -f2"#),
            "2 cut off or run together, and 1 foreign",
        );
        assert_eq!(sh.json("report")["requests"]["write"], 1000);
    }

    #[needs(LIBNBD)]
    fn what_is_no_log_is_an_error_and_no_file_is_lost(sh: &Shell) {
        sh.passes(&format!("{LOG}; : >empty; gzip -k log; iconv -t UTF-16 log >wide; ln log link; echo old >out"));
        for (arguments, message) in [
            ("/etc/passwd --json out", "/etc/passwd: it is not a request log"),
            ("/dev/zero", "not a request log"),
            ("empty", "it is empty"),
            ("log.gz", "zcat"),
            ("wide", "iconv"),
            ("none", "cannot read none"),
            (".", "Is a directory"),
            ("log --html link", "would overwrite the log"),
            ("- --json log <log", "would overwrite the log"),
            ("log --json out --html ./out", "give each its own file"),
        ] {
            sh.prints(&format!("status unladen disk report {arguments}"), "125").says(message);
        }
        sh.prints("cat out; zcat log.gz | cmp - log", "old");
        sh.prints("unladen disk report log >/dev/full || echo $?", "125").says("No space left");
    }

    #[needs(LIBNBD, BROWSER)]
    fn the_page_has_its_plots_and_shows_only_the_start_of_a_name_as_text(sh: &Shell) {
        sh.passes(&format!(
            r##"{LOG}
            unladen disk report log --html page.html >text
            expect 'neither has the end of a name, or an escape' 1 "$(status grep -q -e secret -e $'\x1b' text page.html)"
            {BROWSE} 'all("img").length' 'all("#connections td")[6].textContent' 'all("#conclusion pre")[0].textContent' \
                'all("#heat svg, #working-set svg").map(plot => plot.querySelectorAll("path, circle").length > 0)' \
                'all("#written .bars i").map(bar => bar.offsetWidth > 20)' >answers
            expect 'a name makes no element' 0 "$(sed -n 1p answers)"
            expect 'its start is shown as text' '"<img src=x>\\u{{1b…"' "$(sed -n 2p answers)"
            expect 'the conclusion' '"--store memory"' "$(sed -n 3p answers)"
            expect 'each plot has marks' '[true, true, true]' "$(sed -n 4p answers)"
            expect 'only the second bar is narrow' '[true, false, true, true]' "$(sed -n '5,$p' answers)""##
        ));
    }
}
