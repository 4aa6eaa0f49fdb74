//! What is in `integrations/`. docs/integrations.md says how much of each this covers.

use crate::harness::Need::{self, Docker, LoopDevices, Other, Root, Tool};
use crate::harness::{PYTHON, cases};
use crate::packages::{PACKAGES, UNPACK};
use crate::rootwrap::PRIVATE_ETC;
use crate::sweeps::GUEST;

const SCHEMAS: Need =
    Need::Other("the schema checkers", "[ -x $PEERS/pip/bin/kubernetes-validate ]");
const EL9_PYTHON: Need = Other("Python 3.9", "$PEERS/python-el9 -V");

/// Variables that sudo drops or changes, a script that prints them, and what it should print.
const ODD_ENVIRONMENT: &str = r#"mkdir -m 777 tmp; umask 002
    odd=(env PYTHONPATH=py LD_LIBRARY_PATH=lib TMPDIR=tmp HOME=home 'odd-name=two
words')
    show='printenv PYTHONPATH LD_LIBRARY_PATH TMPDIR HOME odd-name; umask; ls -A tmp; ! printenv SUDO_USER'
    whole='py lib tmp home two words 0002'"#;

/// `mock ROOT STEPS [OPTION...]`. As on a host with systemd, mock's mounts are shared with ours.
const MOCK: &str = r#"chmod +t . ..; mount --make-rshared /; $FIXTURES/make-rpms . 3
    mock() { $PEERS/python-el9 -B $FIXTURES/mock_hooks.py $PROJECT/integrations/mock $PWD/top/bin/unladen "$@"; }"#;

/// Writes the action's two scripts to `key-step` and `step`.
const ACTION_STEPS: &str = r#"
    script_of() { $PEERS/pip/bin/python -c "import sys, yaml; print(yaml.safe_load(sys.stdin)['runs']['steps'][$1]['run'])" <$PROJECT/integrations/github/action.yml; }
    script_of 0 >key-step; script_of -1 >step"#;

cases! {
    #[needs(Root, EL9_PYTHON, PACKAGES, Tool("rpm"), Tool("rpmbuild"), Tool("busybox"))]
    fn mock_installs_a_base_and_each_set_of_dependencies_once(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            {MOCK}
            expect 'an init that fails saves nothing' 'installed-1' "$(mock b clean,fail)"
            expect 'the first build' 'installed-1 installed-2 built-with-12' "$(mock b clean,init,build-2)"
            expect 'the same again, in memory' 'built-with-12' "$(mock b clean,init,build-2 scratch=store=memory)"
            expect 'another package' 'installed-3 built-with-13' "$(mock b clean,init,build-3 scratch=store=disk,size=64M)"
            expect 'with no layers' 'installed-1 installed-2 built-with-12' "$(mock b clean,init,build-2 layers=)"
            expect 'on an unknown store' 1 "$(status mock b init scratch=store=tape)"
            expect 'what is left' b/root "$(find b -mindepth 1)""#
        ));
    }

    #[needs(Root, EL9_PYTHON, PACKAGES, Tool("rpm"), Tool("rpmbuild"), Tool("busybox"))]
    fn kojis_buildroot_lasts_between_calls_and_a_killed_mocks_does_not(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            {MOCK}
            koji() {{ for steps in init init,build-2; do mock $1 $steps keep_mounted=1; done; ls $1/root/srv; mock $1 clean keep_mounted=1; ls $1/root; }}
            expect 'the first task' 'installed-1 installed-2 built-with-12 1 2' "$(koji task1)"
            expect 'the next, in a buildroot of its own' 'built-with-12 1 2' "$(koji task2)"
            expect 'a killed mock' 'True 137' "$(status mock killed init,kill)"
            await eval '! grep -qs " $PWD/.*unladen-scratch" /proc/[0-9]*/mountinfo'"#
        ));
    }

    #[needs(SCHEMAS, Root, PRIVATE_ETC, Tool("sudo"))]
    fn the_action_installs_once_and_the_next_runner_gets_that_from_the_cache(sh: &Shell) {
        sh.passes(&format!(
            r#"private /etc /var/cache; mount -t tmpfs none /opt; echo 'nobody ALL = NOPASSWD: ALL' >/etc/sudoers.d/test
            {ACTION_STEPS}
            echo 1 >'a list'; mkdir -m 777 temp
            export STEP_OPTIONS=--fast STEP_WEIGH=false STEP_SCRATCH=/ STEP_KEY_FILES=$'a list\n' STEP_SCRIPT='cat /opt/made >>seen'
            export STEP_SETUP=$'echo \'installing\' >&2\nsudo cp "a list" /opt/made' GITHUB_OUTPUT=outputs
            runner() {{
                rm -rf /var/cache/unladen outputs; ordinary bash -eo pipefail key-step
                STEP_CACHE=$PWD/temp/$(sed -n 's/^key=//p' outputs) ordinary bash -eo pipefail step 2>&1 | grep -cx installing || :
            }}
            expect 'how often two runners install' '1 0' "$(runner; runner)"
            echo 2 >'a list'
            expect 'with another list' 1 "$(runner)"
            expect 'with another toolchain' 1 "$(PATH=/python:$PATH runner)"
            expect 'what the steps saw' '1 1 2 2' "$(cat seen; ls /opt)"
            STEP_SETUP+=' # ${{LEG}}'
            expect 'with a variable that the set-up names' '1 1 0' "$(LEG=a runner; LEG=b runner; LEG=b runner)""#
        ));
    }

    #[needs(SCHEMAS, Root, PRIVATE_ETC, Tool("sudo"))]
    fn the_scripts_that_use_sudo_hand_the_job_its_whole_environment(sh: &Shell) {
        sh.passes(
            &format!(
                r#"private /etc
                echo 'nobody ALL = NOPASSWD: ALL' >/etc/sudoers.d/test
                {ODD_ENVIRONMENT}
                cp $PROJECT/integrations/debian/unladen-as-me .
                expect 'through unladen-as-me' "$whole" "$(ordinary "${{odd[@]}}" ./unladen-as-me bash -c "$show")"
                {ACTION_STEPS}
                export GITHUB_STEP_SUMMARY=summary STEP_OPTIONS=--fast STEP_SCRIPT=$show
                for weigh in false true; do
                    expect "through the action with weigh=$weigh" "$whole" "$(STEP_WEIGH=$weigh ordinary "${{odd[@]}}" bash -eo pipefail step)"
                done"#
            ),
        );
    }

    #[needs(Root, LoopDevices)]
    fn bitbakes_caches_keep_their_flushes(sh: &Shell) {
        sh.passes(
            r#"failing_disk d
            printf '#!/bin/sh\necho "$PWD/d/$3 cache"\n' >../bin/bitbake-getvar
            cat >../bin/bitbake <<'END'
#!/bin/bash -e
. $FIXTURES/helpers.sh
[ $1 = image ] || exit 0
expect 'a flush in the build is skipped' ok "$(flush d/a/f)"
expect 'one in the shared state is real' failed "$(flush 'd/SSTATE_DIR cache/f')"
expect 'one in the downloads is real' failed "$(flush 'd/DL_DIR cache/f')"
touch built
END
            chmod +x ../bin/bitbake*
            expect 'the final flush fails the run' 125 "$(status $PROJECT/integrations/yocto/unladen-bitbake image)"
            test -e built"#,
        );
    }

    #[needs(Root, PRIVATE_ETC, Tool("mmdebstrap"), Tool("sudo"), Tool("newuidmap"))]
    fn mmdebstrap_keeps_its_setuid_helper_for_an_ordinary_user(sh: &Shell) {
        // Without --ignore-zeros, tar leaves at the end marker and the padding after it meets a closed pipe.
        sh.passes(
            r#"private /etc /usr/local; cp ../bin/unladen $PROJECT/integrations/debian/unladen-as-me /usr/local/bin
            echo 'nobody ALL = NOPASSWD: ALL' >/etc/sudoers.d/test; echo nobody:200000:65536 | tee -a /etc/subuid >>/etc/subgid
            mkdir -p p/DEBIAN p/srv; echo data >p/srv/file; printf '%s\n' 'Package: tiny' 'Version: 1' 'Architecture: all' 'Maintainer: unladen' 'Description: tiny' >p/DEBIAN/control
            dpkg-deb --root-owner-group -b p tiny.deb >&2; (dpkg-deb -f tiny.deb; echo "Filename: tiny.deb"; echo "Size: $(stat -c %s tiny.deb)"; echo "SHA256: $(sha256sum <tiny.deb | cut -c-64)") >Packages
            ordinary unladen-as-me mmdebstrap --mode=unshare --variant=extract --include=tiny --setup-hook='grep -c "^Seccomp:.2" /proc/self/status >"$1/filtered"' \
                '' - "deb [trusted=yes] copy://$PWD ./" | tar --ignore-zeros -x ./filtered ./srv/file
            expect 'the hook runs under the filter' 1 "$(<filtered)"
            expect 'the package is unpacked' data "$(<srv/file)""#,
        );
    }

    #[needs(Docker, GUEST, PACKAGES, Tool("docker-compose"), Tool("busybox"))]
    fn a_build_goes_on_with_one_of_the_compose_files_servers_stopped(sh: &Shell) {
        sh.prints(
            &format!(r#"{UNPACK}; here=$PROJECT/integrations/docker; name=unladen-test-$$
            export UNLADEN_IMAGE=$name BUILDER_IMAGE=$name-builder SUBNET=10.213.$(($$ % 250 + 1)).0/24
            compose() {{ docker-compose -p $name -f $here/compose.yaml "$@"; }}
            trap 'compose down -t 1 >&2; docker rmi -f $name{{-builder,-base,}} >&2' EXIT
            mkdir -p base/bin; cp $(command -v busybox) base/bin; tar -C base -c . | docker import - $name-base >&2
            docker build -qt $name -f - top/bin <$here/Dockerfile >&2
            docker build -qt $BUILDER_IMAGE --build-arg BASE=$name-base --build-arg UNLADEN=$name - <$here/builder.Dockerfile >&2
            docker run --rm --network none $BUILDER_IMAGE -- /bin/busybox grep Seccomp_filters /proc/self/status >&2
            compose up -d >&2
            for server in storage1 storage2; do
                echo $(docker inspect -f '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}' $(compose ps -q $server)) $server
            done >hosts
            compose stop storage1 >&2
            # A container's kernel is the host's, which may lack nbd.ko, so the builder's command runs in the guest.
            sed -n '/^  builder/,$s/^    command: //p' $here/compose.yaml >command; printf 'out:\n\t@mkdir out; echo built >out/f\n' >Makefile
            IN_GUEST_NETWORK=1 IN_GUEST_TIMEOUT=170 $PROJECT/tools/in-guest bash -ec 'cat hosts >>/etc/hosts; mkdir -p /src; mount -t tmpfs src /src; cp Makefile /src
                run="$PWD/top/bin/unladen run --fast $(cat command)"; cd /src
                for _ in $(seq 16); do rm -rf out; $run 2>/run/said; cat out/f; ! grep "trying another" /run/said >&2 || break; done | uniq'"#),
            "built",
        )
        .says("trying another server: cannot use nbd://storage1");
    }

    #[needs(SCHEMAS)]
    fn the_kubernetes_manifests_fit_the_api_and_the_servers_options_work(sh: &Shell) {
        sh.passes(
            r#"here=$PROJECT/integrations/kubernetes
            validate="$PEERS/pip/bin/kubernetes-validate --strict"
            expect 'each manifest fits' 3 "$($validate $here/*.yaml | grep -c passed)"
            sed s/replicas/replica/ $here/storage.yaml >wrong.yaml
            expect 'a misspelled one does not' 1 "$(status $validate wrong.yaml | tail -1)"
            $PEERS/pip/bin/python -c 'import sys, yaml; print(*list(yaml.safe_load_all(sys.stdin))[1]["spec"]["template"]["spec"]["containers"][0]["args"])' <$here/storage.yaml >words
            options=$(sed 's|/scratch|.|; s|0.0.0.0:9810|127.0.0.1:0|; s|0.0.0.0|127.0.0.1|' words)
            expect 'the server starts with its options' serving "$(unladen $options -p 0 --run 'echo serving')""#,
        );
    }

    #[needs(SCHEMAS, Root, PRIVATE_ETC, Tool("sudo"))]
    fn the_github_action_fits_its_schema_and_its_step_keeps_sudo_and_writes_the_summary(sh: &Shell) {
        sh.passes(
            &format!(r#"here=$PROJECT/integrations/github
            private /etc
            echo 'nobody ALL = NOPASSWD: ALL' >/etc/sudoers.d/test
            for pair in actions:action workflows:workflow; do $PEERS/pip/bin/check-jsonschema -q --builtin-schema vendor.github-${{pair%:*}} $here/${{pair#*:}}.yml; done
            {ACTION_STEPS}
            echo earlier >summary
            export GITHUB_STEP_SUMMARY=$PWD/summary STEP_OPTIONS='--fast --quiet' OWN=kept
            export STEP_SCRIPT='echo "user=$(id -un) sudo=$(sudo id -un) OWN=$OWN"; dd if=/dev/zero of=f count=1 conv=fsync; exit 3'
            for weigh in false true; do
                STEP_WEIGH=$weigh status ordinary bash -eo pipefail step >said
                expect "what the script sees with weigh=$weigh" 'user=nobody sudo=root OWN=kept' "$(head -n -1 said)"
                expect "its status is the step's" 3 "$(tail -n1 said)"
            done
            expect 'the summary keeps what it had' earlier "$(head -1 summary)"
            expect 'and gains the report' 1 "$(grep -c -m1 'job took' summary)""#),
        );
    }

    #[needs(Other("promtool", "$PEERS/promtool --version"), PYTHON)]
    fn the_alerts_fire_and_name_only_metrics_that_the_server_has(sh: &Shell) {
        sh.passes(
            r#"rules=$PROJECT/integrations/prometheus/alerts.yml
            $PEERS/promtool check rules $rules >&2
            $PEERS/promtool test rules $FIXTURES/alerts.test.yml >&2
            serve --size 1M --metrics 0
            url=$(grep -o 'http://[^ ]*' server.log)
            python3 -c 'import sys, urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())' $url >metrics
            grep -oP 'unladen_disk_\w+(\{.*?\})?' $rules >named
            expect 'the number of series that the alerts name' 5 "$(wc -l <named)"
            while read -r series; do
                expect "the server has $series" 1 "$(grep -v '^#' metrics | grep -cF "$series ")"
            done <named"#,
        );
    }
}
