//! The packages, each installed outside the checkout.

use crate::harness::Need::{self, Other, Root, Tool};
use crate::harness::cases;
use crate::rootwrap::PRIVATE_ETC;
use crate::sweeps::GUEST;

/// `scripts/test` builds them, with `scripts/package`.
pub const PACKAGES: Need = Need::Other(
    "packages that are newer than the source",
    r#"cd $PROJECT; deb=$(ls target/test-packages/*.deb)
    [ -z "$(find Cargo.* crates src packaging -name target -prune -o -type f -newer $deb -print)" ]"#,
);

/// Unpacks the tarball as `./top`.
pub const UNPACK: &str =
    "mkdir top; tar -C top --strip-components 1 -xf $PROJECT/target/test-packages/*.tar.gz";

/// The main job, by the `unladen` in `$bin`.
const MAIN_JOB: &str = r#"
    $bin/unladen weigh --json report --verify --runs 2 -- dd if=/dev/zero of=f bs=4k count=1 conv=fsync
    $bin/unladen run --fast --report ran -- sync f
    expect 'a flush is skipped' 1 "$(grep -c '"skipped": 1' ran)""#;

cases! {
    #[needs(Root, PRIVATE_ETC, PACKAGES, Tool("dpkg"), Tool("rpm"), Tool("systemd-analyze"))]
    fn the_deb_and_the_rpm_install_start_nothing_and_go_again(sh: &Shell) {
        for (install, remove) in [
            ("dpkg -i $all/*.deb", "dpkg -r unladen"),
            ("rpm --dbpath $PWD/db -i $all/*.rpm", "rpm --dbpath $PWD/db -e unladen"),
        ] {
            sh.passes(&format!(
                r#"private /usr /var/lib /var/log /var/cache /etc
                all=$PROJECT/target/test-packages bin=/usr/bin
                {install} >&2
                {MAIN_JOB}
                commands echo
                expect 'the wrapper works' wrapped "$($bin/unladen-rootwrap conf echo wrapped)"
                # Its status also counts the faults of the host's units.
                systemd-analyze verify --man=no unladen-disk.service unladen-rootwrap@neutron.{{socket,service}} &>faults || :
                expect 'systemd finds no fault in our units' '' "$(sed -n /unladen/p faults)"
                expect 'no unit is enabled' '' "$(find /etc/systemd -name 'unladen*')"
                {remove} >&2
                expect 'no file is left' '' "$(find /usr/bin /usr/lib/systemd /usr/share/doc -name 'unladen*')""#
            ));
        }
    }

    #[needs(Root, PACKAGES, Tool("busybox"))]
    fn the_tarballs_programs_run_in_an_empty_root_and_find_its_users(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            bin=top/bin
            {MAIN_JOB}
            for program in top/bin/*; do chroot top /bin/${{program##*/}} --help >>said; done
            mkdir top/{{etc,proc}}
            mount -t proc proc top/proc
            cp $(command -v busybox) top/bin/id
            echo 'builder:x:1234:99::/:/bin/sh' >top/etc/passwd
            echo 'extra:x:77:builder' >top/etc/group
            printf '%s: absent systemd\n' passwd group hosts >top/etc/nsswitch.conf
            echo '127.0.0.1 here' >top/etc/hosts
            expect "a user has that root's groups" '99 77' "$(chroot top /bin/unladen run --fast --user builder -- /bin/id -G)"
            expect 'an unknown user is refused' 125 "$(status chroot top /bin/unladen run --user stranger -- /bin/id)"
            chroot top /bin/unladen disk serve --size 1M -i here -p 0 -P /pid &
            await test -e top/pid
            kill $!"#
        ))
        .says("serving nbd://here:");
    }

    #[needs(Root, PRIVATE_ETC, PACKAGES, Other("nss-systemd", "getent -s systemd passwd root"))]
    fn a_static_program_finds_a_user_that_only_the_hosts_modules_know(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            private /etc
            mkdir -p /etc/userdb
            printf '%s: files systemd\n' passwd group >/etc/nsswitch.conf
            echo '{{"userName": "remote", "uid": 4321, "gid": 4321}}' >/etc/userdb/remote.user
            expect 'the user is found' 4321 "$(top/bin/unladen run --user remote -- id -u)"
            for user in 4294967296 ' 0' remote:-0; do
                expect "'$user' is not taken for root" 125 "$(status top/bin/unladen run --user "$user" -- id)"
            done"#
        ));
    }

    #[needs(GUEST, PACKAGES, Tool("systemctl"), Tool("nbdcopy"), Tool("mkfs.ext4"))]
    fn the_units_work_under_a_booted_systemd(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            top/bin/unladen disk certs pki --host 127.0.0.1 2>&-
            cat >script <<'END'
            . $FIXTURES/helpers.sh
            trap 'journalctl -qt unladen -t systemd >&2' EXIT
            systemctl start unladen-disk
            expect 'the default disk has 16G' $((16 << 30)) "$(nbdinfo --size nbd://127.0.0.1/a)"
            state=/proc/$(systemctl show -P MainPID unladen-disk)/status
            expect 'the server can gain no capability' 'CapBnd: 0000000000000000' "$(grep ^CapBnd: $state)"
            expect 'its system calls are filtered' 'Seccomp: 2' "$(grep ^Seccomp: $state)"

            echo 'OPTIONS=--size 8M --store tiered --ram 1M --temporary --mkfs ext4 --log /var/log/unladen-disk/log --tls require --tls-certificates /run/credentials/unladen-disk.service' >/etc/default/unladen-disk
            mkdir /etc/systemd/system/unladen-disk.service.d
            cp -r pki /etc
            printf 'LoadCredential=%s:/etc/pki/%s\n' {{ca-cert,server-cert,server-key}}.pem{{,}} | sed '1i[Service]' >/etc/systemd/system/unladen-disk.service.d/tls.conf
            mkdir /etc/cinder
            cd /etc/cinder
            commands mount setsid
            setting service_users=nobody
            mv conf rootwrap.conf
            systemctl daemon-reload
            systemctl restart unladen-disk unladen-rootwrap@cinder.socket
            nbdcopy 'nbds://127.0.0.1/a?tls-certificates=/etc/pki' /run/image
            expect 'it can format a disk and serve it with TLS' ext4 "$(blkid -o value -s TYPE /run/image)"
            systemctl stop unladen-disk
            expect 'it stops cleanly' success "$(systemctl show -P Result unladen-disk)"
            expect 'it can write its log' 1 "$(grep -c -m1 Read /var/log/unladen-disk/log)"

            ask() {{ ordinary unladen-rootwrap-client /run/cinder-rootwrap.sock "$@"; }}
            ask mount -t tmpfs theirs /mnt
            expect "a command's mount is the host's" theirs "$(findmnt -no SOURCE /mnt)"
            ask setsid -f sh -c 'echo $$ >/mnt/pid; exec sleep 100'
            expect 'id is refused at first' 99 "$(status ask id -u)"
            echo 'id: CommandFilter, id, root' >>d/a.filters
            systemctl reload unladen-rootwrap@cinder
            expect 'a reload allows it' 0 "$(await ask id -u)"
            ask setsid -w sh -c 'touch /mnt/started; until [ -e /mnt/stop ]; do sleep 0.2; done' &
            await test -e /mnt/started
            systemctl restart unladen-rootwrap@cinder
            touch /mnt/stop
            wait $!
            expect 'another user cannot connect' 1 "$(status setpriv --reuid 2 test -w /run/cinder-rootwrap.sock)"
            expect 'the service answers after a restart' 0 "$(ask id -u)"
            expect 'a detached daemon outlives the restart' sleep "$(cat /proc/$(cat /mnt/pid)/comm)"
            echo finished
END
            # A systemd that never ran the script could also end with 0.
            expect 'the script runs to its end' finished \
                "$(IN_GUEST_TIMEOUT=190 $PROJECT/tools/in-guest sh -ec "cp -r top/bin top/lib /usr; $FIXTURES/under-systemd script")""#
        ));
    }

    #[needs(PACKAGES, Tool("man"), Tool("systemd-analyze"))]
    fn the_manuals_completions_and_units_are_sound(sh: &Shell) {
        sh.passes(&format!(
            r#"{UNPACK}
            export MANPATH=$PWD/top/share/man
            expect "a subcommand's page has its options" --tenant-quota "$(man --warnings unladen-disk-serve | grep -o -m1 -e --tenant-quota)"
            expect 'the client has a page' 'JSON Lines' "$(man --warnings unladen-rootwrap-client | grep -o -m1 'JSON Lines')"
            for page in top/share/man/man1/*; do man --warnings -l $page >/dev/null; done

            . top/share/bash-completion/completions/unladen
            COMP_WORDS=(unladen disk serve --tenant) COMP_CWORD=3
            _unladen unladen --tenant serve
            expect 'an option is completed' --tenant-quota "$COMPREPLY"
            COMP_WORDS=(unladen run --flush de) COMP_CWORD=3
            _unladen unladen de --flush
            expect 'a value is completed' defer "$COMPREPLY"

            units=top/lib/systemd/system
            systemd-analyze security --offline=true --threshold=15 $units/unladen-disk.service >/dev/null
            rootwrap=$units/unladen-rootwrap@.service
            expect "stopping rootwrap spares its commands' daemons" 0 "$(status grep -qx KillMode=process $rootwrap)"
            expect 'its commands are in no sandbox' 1 \
                "$(status grep -E '^(Private|Protect|Restrict|Read|Bind|Mount|Dynamic|Capability|NoNew|Root|Inaccessible|Temporary|SystemCall)' $rootwrap)""#
        ))
        .is_silent();
    }
}
