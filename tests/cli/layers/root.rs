//! `--scratch /`. What a failing test could leave on the host has a name of its own.

use super::passes;
use crate::harness::Need::{LoopDevices, Root, Tool, UserNamespaces};
use crate::harness::{PYTHON, cases};

/// Makes `package.deb`, and gives the test its own homes, `/tmp`, `/run` and `/opt`.
const PACKAGE: &str = r#"
    for place in /home /tmp /run /opt; do mount -t tmpfs none $place; done
    mkdir -p /home/user package/{DEBIAN,opt} root/{info,updates}; export HOME=/home/user
    printf '%s\n' 'Package: tiny' 'Version: 1' 'Architecture: all' 'Maintainer: -' 'Description: -' >package/DEBIAN/control
    printf '#!/bin/sh -e\necho configured >/opt/done; mkdir /run/tiny\n' >package/DEBIAN/postinst
    chmod +x package/DEBIAN/postinst; echo file >package/opt/tiny; dpkg-deb -b package package.deb >/dev/null
    mv root /opt/dpkg; install='dpkg --admindir /opt/dpkg --log /dev/null -i package.deb'
"#;

cases! {
    #[needs(Root, LoopDevices, PYTHON, Tool("dpkg"))]
    fn a_package_on_the_host_itself_is_a_layer_and_results_stay_real(sh: &Shell) {
        passes(sh, &format!(r#"{PACKAGE}
            name=/etc/unladen-test.$$
            setup="$install; echo layer >$name; ! touch ~/token 2>/dev/null && ! touch leak 2>/dev/null"
            mkdir /opt/temp; export RUNNER_TEMP=/opt/temp
            job="touch /opt/temp/f; cat /opt/tiny /opt/done $name >seen; touch ~/f /tmp/f /run/f $name.job; unshare -U true"
            for outcome in 'no layer has its key' reused; do
                expect 'the layer' "$outcome" "$(outcomes --scratch / --setup "$setup" --key-file package.deb -- sh -ec "$job")"
                expect 'what the job saw' 'file configured layer' "$(<seen)"
                rm seen /opt/temp/f ~/f /tmp/f /run/f
            done
            expect 'the host' 'dpkg temp' "$(ls /opt; ls /run | grep tiny || :; ls $name* 2>/dev/null || :)"
            expect 'the mode of / after a set-up that changed nothing' "$(stat -c %a /)" "$(unladen run -q --scratch / --setup true --key 1 -- stat -c %a /)"
            unladen run -q --scratch / --scratch s --keep s/out --keep /opt/result -- touch s/{{out,other}} /opt/result
            expect 'what is kept' 'out /opt/result' "$(ls s; ls /opt/result)""#));
    }

    #[needs(Root, PYTHON, Tool("dpkg"))]
    fn compare_installs_nothing_on_the_host(sh: &Shell) {
        passes(sh, &format!(r#"{PACKAGE}
            mkdir pids
            for prepare in '' '--prepare=touch /opt/prepared'; do
                unladen compare --runs 2 ${{prepare:+"$prepare"}} --scratch / --setup "$install; mkdir /tmp/download && {{ setsid sleep 60 & echo \$! >>$PWD/pids/all; }}" --setup-cache pids --key 1 -- test -e /opt/tiny
            done
            expect 'the host' dpkg "$(ls /opt; ls /tmp; ls /run | grep tiny || :)"
            for daemon in $(<pids/all); do await gone $daemon; done
            for against in '' '--against="$@"'; do
                unladen compare --runs 1 ${{against:+"$against"}} --scratch / --setup 'mkdir /tmp/download' --key 1 -- sh -c 'echo >>/tmp/real'
            done
            expect 'the runs whose /tmp was the real one' '6 real' "$(wc -l </tmp/real; ls /tmp)""#));
    }

    #[needs(Root, UserNamespaces)]
    fn it_is_refused_where_it_would_copy_the_whole_machine(sh: &Shell) {
        sh.refuses("ordinary unladen run --scratch /").says("needs root");
        sh.refuses("unladen run --scratch /,copy=true").says("cannot copy the whole machine");
        sh.refuses("unladen run --scratch / --keep result").says("stays real");
    }
}
