//! `native_commands`, beside the real programs.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::{self, Root, Tool};
use crate::harness::cases;

const VETH: Need = Need::Other(
    "veth and bridges",
    "unshare -n sh -c 'ip link add a1 type veth && ip link add b1 type bridge'",
);

/// Runs the script in a network of its own, where `./started` lists the runs of `ip`.
fn on_a_node(script: &str) -> String {
    format!(
        r#"mount -t tmpfs run /run; mkdir programs; touch started
        printf '#!/bin/sh\necho "$*" >>%s/started; PATH=/usr/sbin:/usr/bin exec ip "$@"\n' $PWD >programs/ip; chmod +x programs/ip
        filters 'ip: IpFilter, ip, root' 'exec: IpNetnsExecFilter, ip, root' 'sh: CommandFilter, sh, root' 'sysctl: RegExpFilter, sysctl, root, sysctl, -w, net.ipv4.ip_forward=1'
        setting native_commands=true; cat >script <<'END_OF_SCRIPT'
{script}
END_OF_SCRIPT
        unshare -n bash -euo pipefail -c '. $FIXTURES/helpers.sh; PATH=$PWD/programs:$PATH start_service; . ./script'"#
    )
}

cases! {
    #[needs(Root, ORIGINAL, VETH, Tool("sysctl"))]
    fn random_commands_do_what_iproute2_does(sh: &Shell) {
        let seeds = std::env::var("SEEDS").unwrap_or("1 8".into());
        sh.passes(&format!("with_original python3 $FIXTURES/rootwrap/twins.py {seeds} >counts"));
        let count = |kind| sh.json("counts")[kind].as_u64().unwrap();
        assert!(count("native_successes") > 200 && count("native_failures") > 100, "{}", sh.json("counts"));
    }

    #[needs(Root, VETH)]
    fn a_namespace_is_mounted_once_on_a_shared_run(sh: &Shell) {
        sh.passes(&on_a_node(
            r#"mount --make-shared /run
            ask ip netns add a
            expect 'no ip was started' '' "$(cat started)"
            expect 'there is one mount, which is shared' shared "$(findmnt -no PROPAGATION /run/netns/a)""#,
        ));
    }

    #[needs(Root, VETH, PRIVATE_ETC)]
    fn a_command_in_a_namespace_sees_what_ip_would_show_it(sh: &Shell) {
        sh.passes(
            &on_a_node(r#"ask ip netns add a
            ask ip link add near0 type veth peer far0 netns a
            look='ls /sys/class/net; readlink /proc/self/ns/net; findmnt -no SOURCE /sys; pwd; cat /etc/hostname; mount -t tmpfs own /mnt'
            ask ip netns exec a sh -c "$look" >ours
            ip netns exec a sh -c "$look" | cmp - ours
            expect "it sees the namespace's links" 'far0 lo' "$(head -2 ours)"
            expect 'its mount is its own' 32 "$(status mountpoint -q /mnt)"
            ask ip netns exec a ip -o link show | cmp - <(ip netns exec a ip -o link show)
            expect 'only the inner ip was started' '-o link show' "$(cat started)"
            private /etc
            mkdir -p /etc/netns/a
            echo own >/etc/netns/a/hostname
            expect "it sees the namespace's files in /etc" own "$(ask ip netns exec a sh -c 'cat /etc/hostname')"
            expect 'a missing namespace' 255 "$(status ask ip netns exec none sh -c :)"
            await eval '[ $(ls /proc/$service/task | wc -l) = 1 ]'
            expect 'the service is still in our namespaces' "$(readlink /proc/self/ns/{net,mnt})" "$(readlink /proc/$service/task/*/ns/{net,mnt})""#),
        )
        .says(r#"Cannot open network namespace "none""#);
    }

    #[needs(Root, VETH, Tool("sysctl"))]
    fn it_is_opt_in_behind_the_filters_and_only_for_listed_spellings(sh: &Shell) {
        sh.passes(
            &on_a_node(r#"ask ip link add br0 type bridge
            expect 'sysctl prints the setting' 'net.ipv4.ip_forward = 1' "$(ask sysctl -w net.ipv4.ip_forward=1)"
            expect 'the filters still apply' 99 "$(status ask sysctl -w net.ipv4.ip_forward=0)"
            expect 'a listed spelling starts no ip' '' "$(cat started)"
            ip_runs() {
                : >started
                "$@"
                cat started
            }
            expect 'an abbreviation starts ip' 'l set br0 up' "$(ip_runs ask ip l set br0 up)"
            expect 'so does an unlisted option' 'link set br0 txqueuelen 5' "$(ip_runs ask ip link set br0 txqueuelen 5)"
            expect 'so does the one-shot wrapper' 'link set br0 down' "$(ip_runs wrap ip link set br0 down)"
            sed -i /native/d conf
            kill -HUP $service
            await grep -q Reloaded service.log
            expect 'so does the service without the setting' 'link del br0' "$(ip_runs ask ip link del br0)""#),
        );
    }

    #[needs(Root, VETH)]
    fn clients_side_by_side_stay_in_their_own_namespaces(sh: &Shell) {
        sh.passes(
            &on_a_node(r#"for n in $(seq 24); do
                (
                    ask ip netns add n$n
                    ask ip netns exec n$n ip link add br$n type bridge
                    ask ip netns exec n$n sh -c 'ls /sys/class/net' >seen$n
                ) &
                jobs+=($!)
            done
            for n in $(seq 24); do
                wait ${jobs[n - 1]}
                expect "client $n sees only its own bridge" "br$n lo" "$(cat seen$n)"
                ask ip netns del n$n
            done
            expect 'the node has only loopback' 1 "$(ip -br link | wc -l)"
            expect 'no namespace is left' '' "$(ip netns list)"
            expect 'only their directory is still mounted' 1 "$(grep -c ' /run/netns' /proc/self/mountinfo)"
            expect 'ip was never started' '' "$(cat started)""#),
        );
    }
}
