//! The docs and `--help`, as a newcomer meets them. Each `sh` block of a page is run.

use crate::harness::Need::{Root, Tool};
use crate::harness::cases;
use crate::rootwrap::PRIVATE_ETC;
use crate::sweeps::GUEST;

/// Sets `$commands` to every command that has no subcommands, one on each line.
const COMMANDS: &str = r#"unladen generate man man; commands=$(ls man | sed 's/\.1$//; s/-/ /g' | grep -vxE 'unladen( disk| rootwrap| generate| layers| scratch)?')"#;

cases! {
    #[needs(Root, PRIVATE_ETC, Tool("make"), Tool("nbdinfo"), Tool("sudo"), Tool("iptables-restore"), Tool("python3"))]
    fn the_examples_work(sh: &Shell) {
        sh.prints(
            r#"for page in $(cd $PROJECT; grep -l '^```sh' README.md docs/*.md | grep -v attach.md); do
                mkdir -p pages/$page; (cd pages/$page; unshare --mount --net $FIXTURES/run-examples $PROJECT/$page >&2); basename $page .md
            done"#,
            "README compare disk doctor flushes history layers report rootwrap-service rootwrap run scratch weigh",
        );
    }

    #[needs(GUEST, Tool("make"), Tool("mkfs.ext4"))]
    fn the_examples_that_need_nbd_work(sh: &Shell) {
        sh.passes("IN_GUEST_TIMEOUT=190 $PROJECT/tools/in-guest $FIXTURES/run-examples $PROJECT/docs/attach.md >&2");
    }

    fn every_link_leads_to_a_file_and_a_heading(sh: &Shell) {
        sh.passes(
            r#"cd $PROJECT
            grep -oP '\]\(\K[^)]+' README.md docs/*.md | while IFS=':#' read -r page file heading; do
                target=$(dirname $page)/${file:-$(basename $page)}
                [ -e $target ] || echo $page: $file
                [ -z "$heading" ] || sed -n 's/^#* //p' $target | tr -dc 'A-Za-z0-9 \n-' | tr 'A-Z ' a-z- | grep -x -- $heading >/dev/null || echo $page: $heading
            done"#,
        );
    }

    fn every_command_has_an_example_and_refuses_an_unknown_option_with_125(sh: &Shell) {
        sh.passes(
            &format!(r#"{COMMANDS}
            expect 'the number of commands' 31 "$(wc -l <<<"$commands")"
            while read -r command; do
                $command --help >help
                expect "$command has a heading for examples" 0 "$(status grep -q '^Examples\?:' help)"
                expect "$command is in them" 0 "$(status grep -qF "$command" <(sed -n '/^Example/,$p' help))"
                expect "$command refuses an unknown option" 125 "$(status $command --no-such-option)"
            done <<<"$commands""#),
        );
    }

    fn the_rootwrap_programs_have_an_example_and_unladens_version(sh: &Shell) {
        sh.passes(
            r#"version=$(unladen --version)
            for program in unladen-rootwrap{,-daemon,-client}; do
                expect "$program has an example" 1 "$($program --help | sed -n '/^Example/,$p' | grep -c "$program ")"
                expect "$program has unladen's version" "$version" "$($program --version)"
            done
            expect 'help that cannot be written is an error' 1 "$(status sh -c 'unladen-rootwrap --help >/dev/full')""#,
        )
        .says("cannot write to standard output: No space left on device\n");
    }

    fn json_is_alone_on_standard_output_never_stale_and_never_in_place_of_an_input(sh: &Shell) {
        sh.passes(
            r#"commands true
            echo '2026-01-01 00:00:00.000000 connection=1 Flush id=1 ...' >log
            echo 'fast = true' >plan
            for words in 'disk list' 'disk report log' 'rootwrap check conf' 'rootwrap explain conf'; do
                [[ $words = *explain* ]] && last=true || last=
                expect "$words prints only JSON" '{}' "$(unladen $words --json /dev/stdout $last | sed -n '1p;$p' | tr -d '\n')"
            done
            echo old >a
            expect 'explain fails without its file' 97 "$(status unladen rootwrap explain absent --json a true)"
            expect 'and leaves no stale JSON' '' "$(cat a)"
            expect 'run will not overwrite its plan' 125 "$(status unladen run --plan plan --report ./plan true)"
            expect 'nor will compare' 125 "$(status unladen compare --plan plan --json plan true)"
            expect 'the plan is whole' 'fast = true' "$(cat plan)""#,
        );
    }

    fn an_output_option_that_was_taken_for_a_switch_spares_the_job(sh: &Shell) {
        sh.passes(
            r#"echo '#!/bin/sh' >script
            cp /bin/true program
            cat script program >before
            for words in 'weigh --json' 'weigh --write-plan' 'run --report' 'compare --json'; do
                for job in script program; do
                    expect "$words refuses a $job" 125 "$(status unladen $words ./$job true)"
                done
            done
            cat script program | cmp - before"#,
        )
        .says("it is a program");
    }

    fn an_error_of_the_system_is_given_in_words_alone(sh: &Shell) {
        sh.passes(
            r#"for words in 'doctor --json no/x' 'run --plan no/x true' 'disk serve --file no/x' 'disk report no/x' 'rootwrap explain no/x true' 'rootwrap check no/x'; do
                unladen $words &>said || :
                expect "$words gives no error number" 1 "$(grep -c 'No such file or directory\($\|;\)' said)"
            done"#,
        );
    }

    #[needs(Tool("script"))]
    fn colour_is_for_a_terminal_without_no_color_and_a_closed_pipe_is_quiet(sh: &Shell) {
        sh.passes(
            r#"commands true
            echo '2026-01-01 00:00:00.000000 connection=1 Flush id=1 ...' >log
            coloured() { env TERM=xterm $1 script -qc "unladen $2" /dev/null | grep -cE $'\e\\[[0-9;]*m' | sed 's/^[1-9].*/some/' || :; }
            for words in --help 'run --flush never' 'weigh -- true' 'disk report log' 'disk report absent'; do
                expect "$words has colour on a terminal" some "$(coloured A= "$words")"
                expect "$words has none with NO_COLOR" 0 "$(coloured NO_COLOR=1 "$words")"
            done
            mkfifo pipe
            exec 3<>pipe 4>pipe 3<&-
            for words in --help 'run --fast --dry-run' 'disk report log' 'disk report log --json -' 'rootwrap check conf' 'rootwrap explain conf true' 'generate completions zsh'; do
                unladen $words >&4
            done"#,
        )
        .is_silent();
    }
}
